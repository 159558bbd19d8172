"""Says what was estimated, on which rows, and how."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from jaxeif.errors import listing
from jaxeif.estimation.analysis import Analysis
from jaxeif.estimation.fitting.crossfit import CrossFit
from jaxeif.estimation.requirements import arm_label
from jaxeif.estimation.results.diagnostics import Overlap
from jaxeif.graph.nodes import Indicator, walk
from jaxeif.graph.printing import Text
from jaxeif.symbolic.notation import Notation

MOST_LINES = 12
WEAK_SHARE = 0.01  # of the rows, with a small probability, that makes overlap weak


def facts(analysis: Analysis, overlaps: Sequence[Overlap]) -> list[tuple[str, str]]:
    fit = analysis.fit
    found = {
        "Estimand": _estimand(analysis),
        "Variables": list(_variables(fit)),
        "Rows": [", ".join(_rows(analysis))],
        "Method": [", ".join(_method(analysis))],
        "Regressions": [f"{fit.plan.labels[m]}: {c.describe()}" for m, c in fit.choices.items()],
        "Missing": [*analysis.missing_notes, *_missing_covariates(fit)],
        "Bounded": [
            f"{o.label} was raised to {o.bound:.3g} in {o.count_below(o.bound):,} rows."
            for o in overlaps
            if o.count_below(o.bound)
        ],
        "Constant": [f"{fit.plan.labels[mean]} has a constant target." for mean in fit.constant],
    }
    return [(heading, "\n".join(_shortened(lines))) for heading, lines in found.items() if lines]


def _shortened(lines: Sequence[str]) -> Sequence[str]:
    extra = len(lines) - MOST_LINES
    return [*lines[:MOST_LINES], f"... and {extra} more"] if extra > 1 else lines


def _estimand(analysis: Analysis) -> list[str]:
    plan, layout = analysis.fit.plan, analysis.layout
    keys: list[Hashable | None] = [None] if layout.scalar else list(layout.keys)
    notation = Notation(Text, plan.model, plan.outputs, [()] * len(keys), keys)
    lines = [f"{left} = {right}" for left, right in notation.definitions()]
    entries = len(set(plan.outputs))
    return lines[-entries:] + lines[:-entries]


def _variables(fit: CrossFit) -> Iterator[str]:
    for name, columns in fit.sample.data.columns.items():
        text = f"{name}: {listing((column.name for column in columns), 30) or 'no columns'}"
        if len(columns) == 1 and columns[0].coded:
            codes = [f"{code} = {label!r}" for code, label in enumerate(columns[0].labels or ())]
            text += f", with {', '.join(_shortened(codes))}"
        yield text


def _rows(analysis: Analysis) -> Iterator[str]:
    sample, design = analysis.fit.sample, analysis.fit.sample.design
    dropped = sample.size < analysis.rows_given
    yield f"{sample.size:,}" + f" of {analysis.rows_given:,}" * dropped
    if design.weighted:
        yield "weighted" + f" ({np.count_nonzero(~design.counted):,} by 0)" * (
            not design.counted.all()
        )
    if design.clusters:
        yield f"in {' by '.join(f'{codes.max() + 1:,}' for codes in design.clusters)} clusters"
    if design.strata is not None:
        yield f"in {design.strata.max() + 1:,} strata"


def _method(analysis: Analysis) -> Iterator[str]:
    fit, options = analysis.fit, analysis.options
    yield options.method + " with your EIF" * bool(fit.plan.conjecture)
    if fit.plan.regressions:
        yield f"{fit.splits.folds} folds" if fit.splits.folds > 1 else "no sample splitting"
        if fit.splits.repeats > 1:
            yield f"{fit.splits.repeats} repeats"
        yield f"seed {options.seed}"
    if np.isfinite(freedom := fit.sample.design.degrees_of_freedom):
        yield f"t on {freedom:,.0f} degrees of freedom"


def _missing_covariates(fit: CrossFit) -> list[str]:
    givens = dict.fromkeys(mean.given for mean in fit.plan.regressions)
    columns = {c.name: c.missing for g in givens for c in fit.covariates.columns(g) if c.missing}
    counts = ", ".join(_shortened([f"{name!r} {count:,}" for name, count in columns.items()]))
    return [f"Covariates, with missingness used as information: {counts}"] * bool(columns)


def arms(fit: CrossFit) -> tuple[str, ...]:
    """For each entry, the user's labels for the arms that it involves."""
    tests = ([n for n in walk([node]) if isinstance(n, Indicator)] for node in fit.plan.outputs)
    labels = ([arm_label(test, fit.sample.data) for test in own] for own in tests)
    return tuple(", ".join(_shortened([label for label in own if label])) for own in labels)


def overlap_warnings(overlaps: Sequence[Overlap]) -> list[str]:
    weak = [
        f"{o.label} is below {o.small:.2g} in {o.count_below(o.small):,} of "
        f"{np.count_nonzero(o.needed):,} rows"
        for o in overlaps
        if o.count_below(o.small) > WEAK_SHARE * np.count_nonzero(o.needed)
    ]
    advice = "The estimate extrapolates to them: see .diagnostics.overlap and .diagnostics.weights."
    return [f"Weak overlap: {'; '.join(weak[:3])}. {advice}"] * bool(weak)
