"""What `check_eif` returns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from math import isnan

from jaxeif.errors import listing


@dataclass(frozen=True)
class Mismatch:
    """The atom at which the conjecture is furthest from the exact EIF."""

    atom: Mapping[str, float]
    entry: Hashable | None  # of a vector or dict estimand
    conjectured: float
    exact: float


@dataclass(frozen=True, repr=False)
class CheckReport:
    """The verdict on a conjectured EIF. It is falsy if the check failed."""

    passed: bool
    max_error: float  # infinite if the conjecture is undefined somewhere
    distributions: int
    atoms: int
    support: Mapping[str, Sequence[float]]
    worst: Mismatch
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.passed

    @property
    def headline(self) -> str:
        if self.passed:
            return "PASSED: the conjecture equals the efficient influence function"
        return "FAILED: the conjecture is not the efficient influence function"

    def _rows(self) -> list[tuple[str, str]]:
        worst = self.worst
        scope = f"{self.distributions} random distributions of {self.atoms:,} atoms"
        rows = [("largest error", f"{self.max_error:.2g}, over {scope}")]
        if not self.passed:
            place = ", ".join(f"{name}={value:.4g}" for name, value in worst.atom.items())
            found = "undefined" if isnan(worst.conjectured) else f"{worst.conjectured:.10g}"
            rows += [
                ("worst at", place + ("" if worst.entry is None else f", in {worst.entry!r}")),
                ("conjecture", found),
                ("exact", f"{worst.exact:.10g}"),
            ]
        support = (
            f"{name} in {{{listing(round(value, 3) for value in values)}}}"
            for name, values in self.support.items()
        )
        return [*rows, ("support", "; ".join(support)), *(("note", note) for note in self.notes)]

    def __repr__(self) -> str:
        return "\n".join([self.headline, *(f"  {key:<15}{text}" for key, text in self._rows())])

    def _repr_html_(self) -> str:
        cell = ' style="text-align:left"'
        rows = (f"<tr><th{cell}>{k}</th><td{cell}>{escape(v)}</td></tr>" for k, v in self._rows())
        colour = "#1a7f37" if self.passed else "#cf222e"
        head = f'<p style="color:{colour}"><b>{self.headline}</b></p>'
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{head}<table>{"".join(rows)}</table></div>'
        )
