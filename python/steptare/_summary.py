"""A snapshot as flat keys."""

from steptare._core import Snapshot

_COUNTS = ("_steps", "_compiles", "_samples", "_tokens")


class Summary(dict[str, float]):
    """Figures by key, such as `train_samples_per_second`. Its str() is the table of gross time, tare and rates.

    Counts are ints. A rate with no time or no work under it has no key.
    """

    _table = ""

    def __str__(self) -> str:
        return self._table or repr(self)


def summarise(snapshot: Snapshot) -> Summary:
    values, table = snapshot._summarise()
    summary = Summary(
        (key, int(value) if key.endswith(_COUNTS) and value.is_integer() else value) for key, value in values.items()
    )
    summary._table = table.rstrip("\n")
    return summary
