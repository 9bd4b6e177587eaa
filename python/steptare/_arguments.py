"""Checks of what is given at set-up. Each error names the argument, what was given and what would work."""

import numbers
import operator
import reprlib
from typing import Any


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"{name} is {reprlib.repr(value)}, of type {type(value).__name__}: give {wanted}")


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, value, "a str")
    return value


def label(name: str, value: object) -> str:
    if not (checked := text(name, value)):
        raise ValueError(f"{name} is empty: give it a name")
    return checked


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, value, "True or False")
    return value


def whole(name: str, value: Any, least: int = 0, most: int = 2**53) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, value, "a whole number")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}: it must be from {least} to {most}")
    return number


def place(name: str, value: object, least: int = 0) -> int | None:
    """A rank, or a number of ranks."""
    return None if value is None else whole(name, value, least, 2**20)


def real(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(name, value, "a number")
    return float(value)
