"""Why a run is slow. The rules are in C++: docs/findings.md."""

import json
from typing import Any

from steptare._core import Snapshot


class Finding(dict[str, Any]):
    """One cause, by key or by attribute.

    Attributes:
        code: Such as "data_wait".
        prefix: Where it is.
        seconds: The wall time that it cost; 0 if it has no price.
        speedup: Wall time now over wall time without it.
        device_hours, cost: What those seconds cost, or None.
        text, advice: The evidence, and what to change.
    """

    code: str
    prefix: str
    seconds: float
    speedup: float
    device_hours: float | None
    cost: float | None
    text: str
    advice: str

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        vars(self).update(fields)

    def __str__(self) -> str:
        price = f" ({self.seconds:.3g} s; {self.speedup:.2f} times as fast without it)" if self.seconds else ""
        return f"{self.code}{price}: {self.text} {self.advice}".rstrip()


def findings_of(snapshot: Snapshot) -> list[Finding]:
    return [Finding(each) for each in json.loads(snapshot._findings(), parse_int=float)]
