"""Stored pickles name this module."""

from steptare._script.script_run import ScriptRun as ScriptRun
