"""The one-step estimator: the plug-in, plus the mean of the estimated EIF."""

from typing import NamedTuple

import numpy as np

from jaxeif.errors import DataError
from jaxeif.estimation.fitting.crossfit import undefined_error
from jaxeif.estimation.plan import Plan
from jaxeif.estimation.sample import Known, Sample
from jaxeif.graph.evaluate import Evaluator, multiply
from jaxeif.graph.nodes import Array, Mean, means
from jaxeif.learners.task import Floats


class Solution(NamedTuple):
    values: Floats
    influence: Floats  # (rows, entries)
    known: Known  # the regressions and marginal means that the values rest on
    jacobian: Floats  # (entries, marginal means), through the later means too
    drift: float = 0.0  # the largest mean of an EIF that was left uncorrected, in its own spread


def solve(plan: Plan, sample: Sample, fitted: Known, correct: bool = True) -> Solution:
    """Corrects the marginal means in order, then applies the estimand's outer function to them."""
    design, known = sample.design, dict(fitted)
    position = {mean: i for i, mean in enumerate(plan.marginals)}
    own = np.empty((len(position), sample.size))
    through = np.eye(len(position))
    drift = 0.0
    for mean, expansion in plan.marginals.items():
        evaluate = sample.evaluator(known)
        *inner, last = expansion.terms
        correction = sum(_checked(plan, sample, t.mean, evaluate(t.value)) for t in inner)
        _checked(plan, sample, mean, multiply([evaluate(mean.restriction), evaluate(mean.target)]))
        shift = design.mean(correction)
        known[mean] = evaluate(mean) + shift * correct
        residual = multiply([evaluate(last.weight), evaluate(mean.target) - known[mean]])
        own[position[mean]] = np.where(design.counted, correction + residual, 0.0)
        if not correct and shift:
            drift = max(drift, abs(shift) / np.sqrt(design.mean(own[position[mean]] ** 2)))
        for earlier, slope in expansion.slopes.items():
            through[position[mean]] += design.mean(evaluate(slope)) * through[position[earlier]]
    values, outer = _outer(plan, sample.evaluator(known))
    jacobian = outer @ through
    return Solution(values, (jacobian @ own).T, known, jacobian, drift)


def solve_conjecture(plan: Plan, sample: Sample, fitted: Known) -> Solution:
    """The one-step estimator with the user's own EIF."""
    design, evaluate = sample.design, sample.evaluator(fitted)
    plug_in, outer = _outer(plan, evaluate)
    step = np.array([design.mean(_conjectured(sample, evaluate(n))) for n in plan.conjecture])
    # The variance needs the EIF at the corrected estimate, so the means that rest on regressions
    # are moved just enough to give it.
    movable = np.array([any(inner.given for inner in means([m])) for m in plan.marginals])
    shifts = np.linalg.lstsq(outer * movable, step)[0]
    known = {**fitted, **{m: evaluate(m) + s for m, s in zip(plan.marginals, shifts, strict=True)}}
    evaluate = sample.evaluator(known)
    columns = [_conjectured(sample, evaluate(node)) for node in plan.conjecture]
    influence = np.array([(column - design.mean(column)) * design.counted for column in columns])
    return Solution(plug_in + step, influence.T, known, outer)


def _outer(plan: Plan, evaluate: Evaluator) -> tuple[Floats, Floats]:
    """The entries of the estimand, and their derivatives in the marginal means."""
    values = np.array([evaluate(node) for node in plan.outputs], dtype=float)
    slopes = np.array(
        [[evaluate(own[m]) if m in own else 0.0 for m in plan.marginals] for own in plan.slopes]
    )
    for node, value, row in zip(plan.outputs, values, slopes, strict=True):
        if not np.isfinite([value, *row]).all():
            parts = [f"{plan.label(m)} = {evaluate(m):.4g}" for m in means([node]) if not m.given]
            raise DataError(
                f"The estimand has no finite value or slope at {'; '.join(parts[:4])}. A ratio or "
                "logarithm needs means away from 0, such as an arm with some events: estimate a "
                "difference instead."
            )
    return values, slopes


def _checked(plan: Plan, sample: Sample, mean: Mean, values: Array) -> Array:
    if np.isfinite(values).all():
        return values
    if broken := np.count_nonzero(~np.isfinite(values) & sample.design.counted):
        raise undefined_error(plan, sample, mean, int(broken))
    return np.nan_to_num(values)


def _conjectured(sample: Sample, values: Array) -> Floats:
    values = np.where(sample.design.counted, values, 0.0)
    if broken := np.count_nonzero(~np.isfinite(values)):
        raise DataError(
            f"`eif` has no finite value in {broken:,} rows. Look for a missing value that it "
            "reads, or a division by zero."
        )
    return np.asarray(values)
