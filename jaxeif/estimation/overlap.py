"""Finds regions of the covariates where an event that the estimand needs never happens."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxeif.errors import DataError, OverlapError
from jaxeif.estimation.data.design import Codes
from jaxeif.estimation.data.features import Feature
from jaxeif.estimation.fitting.crossfit import CrossFit
from jaxeif.estimation.plan import Divisor
from jaxeif.estimation.results.diagnostics import Overlap
from jaxeif.estimation.sample import Known
from jaxeif.graph.nodes import Indicator, Mean, factors, surface
from jaxeif.learners.task import Floats, Mask

# A region is empty by design, not by chance, if as many neighbouring rows hold this many events.
CERTAIN, SUSPECT = 25, 10
SCREEN = 20_000  # rows with the event that are enough to clear a covariate
REMEDY = (
    "The data cannot say what would happen there. Restrict the study to units that could be in "
    "each arm, choose an estimand that needs less overlap (the effect on the treated, or the "
    "overlap-weighted effect), or leave out a covariate that is not a confounder."
)


class Region(NamedTuple):
    expected: int  # events among the same number of neighbouring rows
    rows: int
    side: str
    edge: float


class Subjects(NamedTuple):
    """For one divisor: the rows it is fitted on, those with its event, and those that need it."""

    among: Mask
    holds: Mask
    needed: Mask
    event: str


def _subjects(fit: CrossFit, divisor: Divisor) -> Subjects:
    among, holds = fit.bounds.rows(divisor)
    needed = among & np.any([fit.sample.meets(tests) for tests in divisor.stakes], axis=0)
    tests = tuple(base for base, _ in factors(divisor.event) if isinstance(base, Indicator))
    return Subjects(among, holds, needed, fit.plan.event_text(tests))


def check_covariates(fit: CrossFit) -> Iterator[str]:
    """Before fitting: raises if one covariate rules an event out, and warns if it may."""
    for divisor in fit.plan.divisors:
        subjects = _subjects(fit, divisor)
        if not subjects.holds.any():
            continue
        events = np.flatnonzero(subjects.holds)
        few = np.flatnonzero(subjects.needed)
        few, some = few[:: len(few) // SCREEN + 1], events[:: len(events) // SCREEN + 1]
        found = [
            (region, feature)
            for feature in fit.covariates.features(divisor.mean.given)
            if _may_be_empty(feature, some, few)
            if (region := _empty_region(feature.values, subjects, fit))
        ]
        if found:
            region, feature = max(found, key=lambda pair: pair[0].expected)
            message = (
                f"none of the {region.rows:,} rows with {_place(feature, region)} has "
                f"{subjects.event}, against {region.expected:,} of as many other rows."
            )
            if region.expected >= CERTAIN:
                raise OverlapError(f"No overlap: {message} {REMEDY}")
            yield f"Weak overlap: {message} The estimate extrapolates there."


def _may_be_empty(feature: Feature, events: Codes, needed: Codes) -> bool:
    inside, values = feature.values[events], feature.values[needed]
    return bool(np.count_nonzero((values < inside.min()) | (values > inside.max())) >= SUSPECT)


def _empty_region(values: Floats, subjects: Subjects, fit: CrossFit) -> Region | None:
    """The tail of `values` that is most surprisingly without the event, if any is."""
    regions = []
    for sign, side in ((1, "<"), (-1, ">")):
        signed = sign * values.astype(float)
        edge = signed[subjects.holds].min()
        beyond = signed < edge
        count = np.count_nonzero(beyond & subjects.needed)
        if count >= SUSPECT:
            rest = subjects.among & ~beyond
            total = min(np.count_nonzero(beyond & subjects.among), np.count_nonzero(rest))
            near = rest & (signed <= np.partition(signed[rest], total - 1)[total - 1])
            # Rows of one cluster are one piece of evidence.
            units = min(fit.sample.design.units(rows) for rows in (beyond & subjects.among, near))
            expected = min(count, units) * np.mean(subjects.holds[near])
            regions.append(Region(round(expected), int(count), side, sign * edge))
    return max((region for region in regions if region.expected >= SUSPECT), default=None)


def _place(feature: Feature, region: Region) -> str:
    if feature.values.dtype == bool:
        return feature.name if region.side == ">" else f"anything but {feature.name}"
    return f"{feature.name!r} {region.side} {region.edge:.6g}"


def check_probabilities(fit: CrossFit) -> Iterator[Overlap]:
    """After fitting: raises if the covariates together rule an event out."""
    for divisor in fit.plan.divisors:
        subjects, label = _subjects(fit, divisor), fit.plan.labels[divisor.mean]
        fitted = fit.bounds.unbounded[divisor.mean]
        chance = 1 - fitted if divisor.opposite else fitted
        prevalence = fit.bounds.share(subjects.holds, subjects.among)
        least = fit.bounds.default(prevalence)
        low = subjects.needed & (chance < least)
        count = np.count_nonzero(low)
        if count and subjects.holds.any():
            region = _empty_region(np.minimum(chance, prevalence), subjects, fit)
            alike = subjects.among & (chance < least)
            borne_out = np.mean(subjects.holds[alike]) < least
            many = count > np.count_nonzero(subjects.needed) / 4
            if (borne_out and many) or (region and region.expected >= CERTAIN):
                raise OverlapError(
                    f"No overlap: the covariates together rule out {subjects.event} for "
                    f"{max(count, region.rows if region else 0):,} of "
                    f"{np.count_nonzero(subjects.needed):,} rows, going by {label}. {REMEDY}"
                )
        yield Overlap(
            label=f"1 - {label}" if divisor.opposite else label,
            event=subjects.event,
            probability=chance,
            holds=subjects.holds,
            among=subjects.among,
            needed=subjects.needed,
            bound=fit.bounds.used[divisor],
            small=max(least, 0.04 * prevalence),
        )


def require_steady_denominators(fit: CrossFit, known: Known) -> None:
    """A fitted denominator that changes sign passes through zero, where the estimand is infinite."""
    plan = fit.plan
    bounded = {divisor.mean for divisor in plan.divisors}
    bases = {base for node in plan.nodes for base, power in factors(node) if power < 0}
    for base in sorted(bases, key=lambda node: node.index):
        inner = {node for node in surface(base) if isinstance(node, Mean) and node.given}
        if inner - bounded:
            values = fit.sample.evaluator(known)(base)[fit.sample.meets(plan.guards[base])]
            below, above = np.count_nonzero(values < 0), np.count_nonzero(values > 0)
            if below and above:
                raise DataError(
                    f"The estimand divides by {plan.text(base)}, whose fit is positive in {above:,} "
                    f"rows and negative in {below:,}, so the ratio is unbounded. Take the ratio of "
                    "two means rather than the mean of a ratio."
                )
