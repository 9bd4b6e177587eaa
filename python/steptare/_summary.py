"""A snapshot as flat keys."""

import html
import re

from steptare._core import Snapshot

_COUNTS = ("_steps", "_compiles", "_samples", "_tokens")


class Summary(dict[str, float]):
    """Figures by key, such as `train_samples_per_second`. Its str() is the table of gross time, tare and rates.

    Counts are ints. A rate with no time or no work under it has no key.
    """

    _table = ""

    def __str__(self) -> str:
        return self._table or repr(self)

    def _repr_html_(self) -> str:
        """The same table, for a notebook. Its figures are aligned right, so their ends tell the columns."""
        rows = []
        ends: list[int] = []
        for line in str(self).splitlines():
            cells = list(re.finditer(r"\S+(?: \S+)*", line))
            if line.startswith(" ") and (not ends or len(line) - len(line.lstrip()) > 8):
                ends = [cell.end() for cell in cells]
            figures = {cell.end(): cell[0] for cell in cells if cell.end() in ends and cell.start() > 8}
            label = line[: min((cell.start() for cell in cells if cell.end() in figures), default=None)].rstrip()
            span = "" if figures else ' colspan="99"'
            row = f'<th{span} style="text-align:left;white-space:pre-wrap;font-weight:normal">{html.escape(label)}</th>'
            rows.append(row + "".join(f"<td>{html.escape(figures.get(end, ''))}</td>" for end in ends if figures))
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def summarise(snapshot: Snapshot) -> Summary:
    values, table = snapshot._summarise()
    summary = Summary(
        (key, int(value) if key.endswith(_COUNTS) and value.is_integer() else value) for key, value in values.items()
    )
    summary._table = table.rstrip("\n")
    return summary
