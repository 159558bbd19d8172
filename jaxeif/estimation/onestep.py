"""The one-step estimator: the plug-in, plus the mean of the estimated EIF."""

from typing import NamedTuple

import numpy as np

from jaxeif.errors import DataError
from jaxeif.estimation.plan import Plan
from jaxeif.estimation.sample import Empirical, Known, Sample
from jaxeif.exact.roots import NoRootError, find_root
from jaxeif.graph.evaluate import Evaluator, multiply
from jaxeif.graph.nodes import Array, Mean, Node, System, means, variables_read
from jaxeif.language.jumps import jumps_in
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
    position = {node: i for i, node in enumerate(plan.scalars)}
    own = np.empty((len(plan.marginals), sample.size))
    # Row by row, how the errors of the scalars are tied together: ties @ errors = own errors.
    ties = np.eye(len(position))
    drift = 0.0
    for step in plan.steps:
        if isinstance(step, System):
            known |= _roots(plan, sample, known, step, correct, 1e-12)
            continue
        evaluate, expansion = sample.evaluator(known), plan.marginals[step]
        correction = _correction(plan, evaluate, step)
        shift = design.mean(correction)
        known[step] = evaluate(step) + shift * correct
        residual = multiply(
            [evaluate(expansion.terms[-1].weight), evaluate(step.target) - known[step]]
        )
        own[position[step]] = np.where(design.counted, correction + residual, 0.0)
        if not correct and shift:
            drift = max(drift, abs(shift) / np.sqrt(design.mean(own[position[step]] ** 2)))
        for earlier, slope in expansion.slopes.items():
            ties[position[step], position[earlier]] -= evaluate.slope(slope)
    evaluate = sample.evaluator(known)
    for root, slopes in plan.equations.items():
        ties[position[root]] = [evaluate(slopes[n]) if n in slopes else 0.0 for n in position]
    values, outer = _outer(plan, evaluate)
    jacobian = _through(plan, outer, ties)[:, : len(own)]
    if plan.equations:
        _require_solved(plan, evaluate, ties, own)
    return Solution(values, (jacobian @ own).T, known, jacobian, drift)


def _correction(plan: Plan, evaluate: Empirical, mean: Mean) -> Array:
    """At each row, the terms of the regressions inside a marginal mean."""
    sample, terms = evaluate.sample, plan.marginals[mean].terms[:-1]
    correction = sum(_checked(plan, sample, term.mean, evaluate(term.value)) for term in terms)
    _checked(plan, sample, mean, multiply([evaluate(mean.restriction), evaluate(mean.target)]))
    return correction


def _roots(
    plan: Plan, sample: Sample, known: Known, system: System, correct: bool, tolerance: float
) -> dict[Node, Array]:
    """Solves the corrected equations. Regressions stay as they were fitted, near a first estimate."""
    evaluate = sample.evaluator(known)
    start = np.array([known.get(root, evaluate(root.args[0])) for root in system.roots])
    inner = plan.inside[system]

    def equations(point: Floats) -> Floats:
        trial = {**known, **dict(zip(system.roots, point, strict=True))}
        for mean in inner:
            evaluate = sample.evaluator(trial)
            terms = plan.marginals[mean].terms[:-1] if correct else ()
            trial[mean] = evaluate(mean) + sample.design.mean(sum(evaluate(t.value) for t in terms))
        return np.array(list(map(sample.evaluator(trial), system.equations)))

    stepwise = any(jumps_in(node.target) for node in means(system.equations))
    found = find_root(equations, start, stepwise, tolerance)
    return dict(zip(system.roots, found, strict=True))


def first_roots(plan: Plan, sample: Sample, fitted: Known) -> dict[Node, Array]:
    """Every root by weighting alone: a regression that is not yet fitted is a constant."""
    roots: dict[Node, Array] = {}
    for system in (step for step in plan.steps if isinstance(step, System)):
        roots |= _roots(plan, sample, {**fitted, **roots}, system, True, 1e-3)
    return roots


def _through(plan: Plan, slopes: Floats, ties: Floats) -> Floats:
    """Slopes in the scalars, as slopes in each one's own error."""
    if not plan.equations:
        return np.asarray(np.linalg.solve(ties.T, slopes.T).T, float)
    try:
        return slopes @ np.linalg.inv(ties)
    except np.linalg.LinAlgError as error:
        raise DataError(
            "The equations of P.solve do not pin down their unknowns: their slope at the root is "
            "singular. Look for a coefficient that repeats another, or that the data do not reach."
        ) from error


def _require_solved(plan: Plan, evaluate: Empirical, ties: Floats, own: Floats) -> None:
    """A change of sign may be a pole, and a search in several unknowns may stop short."""
    spread = _through(plan, np.eye(len(ties))[len(own) :], ties)
    errors = np.sqrt(np.diag(evaluate.sample.design.covariance((spread[:, : len(own)] @ own).T)))
    residuals = [
        evaluate(root.system.equations[root.system.roots.index(root)]) for root in plan.equations
    ]
    left = np.abs(spread[:, len(own) :] @ residuals)
    for root, error, distance in zip(plan.equations, errors, left, strict=True):
        # A lone step can jump over zero at a value that many rows share, and that is its root.
        lone = len(root.system.roots) == 1 and any(
            jumps_in(m.target) for m in means(root.system.equations)
        )
        if not lone and not distance <= error / 2 + 1e-9 * abs(evaluate(root)):
            raise NoRootError(
                evaluate(root.args[0]), "the search ended where the equation is not zero"
            )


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
        [[evaluate(own[m]) if m in own else 0.0 for m in plan.scalars] for own in plan.slopes]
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


def undefined_error(plan: Plan, sample: Sample, mean: Mean, rows: int) -> DataError:
    names = ", ".join(map(sample.data.describe, variables_read(mean.target))) or "the regressions"
    return DataError(
        f"{plan.text(mean.target)}, inside {plan.label(mean)}, has no finite value in {rows:,} rows. "
        f"Look at {names} for a division by zero, the logarithm or root of a negative number, or a "
        "regression that has no rows or given values there."
    )
