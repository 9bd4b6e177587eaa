"""Stored pickles name this module."""

from steptare._hooks.interception import _itself as _itself
