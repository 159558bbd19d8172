"""The printed form of a result."""

from collections.abc import Sequence
from html import escape
from textwrap import fill

import pandas as pd

Facts = Sequence[tuple[str, str]]
WIDTH, MARGIN = 100, 12


class Summary(str):
    """Text in a terminal, and a table in a notebook."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summarise(table: pd.DataFrame, facts: Facts) -> Summary:
    def number(value: float) -> str:
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"

    lines = [table.to_string(float_format=number, na_rep="-"), ""]
    for heading, text in facts:
        for position, line in enumerate(text.split("\n")):
            first = (heading if position == 0 else "").ljust(MARGIN)
            lines.append(
                fill(
                    line,
                    WIDTH,
                    initial_indent=first,
                    subsequent_indent=" " * (MARGIN + 2),
                    break_on_hyphens=False,
                )
            )
    summary = Summary("\n".join(lines))
    cell = ' style="text-align:left;vertical-align:top;white-space:pre-wrap"'
    rows = "".join(f"<tr><th{cell}>{k}</th><td{cell}>{escape(v)}</td></tr>" for k, v in facts)
    # The classes keep a notebook from reading a name such as "$ spent in $" as mathematics.
    summary.html = (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"{table.to_html(float_format=number, na_rep='-')}<table>{rows}</table></div>"
    )
    return summary
