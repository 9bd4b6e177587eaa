"""Stored pickles name this module."""

from steptare._frameworks.batch_work import WorkReader as WorkReader
