"""A snapshot as flat keys."""

import html

from steptare._core import Snapshot

_COUNTS = ("_steps", "_compiles", "_samples", "_tokens")


class Summary(dict[str, float]):
    """Figures by key, such as `train_samples_per_second`. Its str() is the table of gross time, tare and rates.

    Counts are ints. A rate with no time or no work under it has no key.
    """

    _table = _html = ""

    def __str__(self) -> str:
        return self._table or repr(self)

    def _repr_html_(self) -> str:
        """The same table, for a notebook."""
        return self._html or f"<pre>{html.escape(str(self))}</pre>"


def _row(cells: list[str]) -> str:
    label, *figures = map(html.escape, cells)
    style = "text-align:left;white-space:pre;font-weight:normal"
    return f'<tr><th style="{style}">{label}</th>{"".join(f"<td>{each}</td>" for each in figures)}</tr>'


def summarise(snapshot: Snapshot) -> Summary:
    values, table, heading, blocks, notes = snapshot._summarise()
    summary = Summary(
        (key, int(value) if key.endswith(_COUNTS) and value.is_integer() else value) for key, value in values.items()
    )
    summary._table = table.rstrip("\n")
    tables = "".join(f"<table>{''.join(map(_row, block))}</table>" for block in blocks)
    summary._html = f"<pre>{html.escape(heading)}</pre>{tables}<pre>{html.escape(notes)}</pre>"
    return summary
