"""Stored pickles name this module."""

from steptare._frameworks.run_holder import RunHolder as RunHolder
