"""Solves the corrected equations of P.solve, and ties the roots' errors to those of the means."""

import numpy as np

from jaxeif.errors import DataError
from jaxeif.estimation.plan import Plan
from jaxeif.estimation.sample import Known, Sample
from jaxeif.exact.roots import NoRootError, find_root
from jaxeif.graph.nodes import Array, Node, Root, System, means
from jaxeif.language.jumps import jumps_in
from jaxeif.learners.task import Floats

CRITICAL = 1.96
FLAT = 2.0  # times the kernel's interval that the inverted one must be, to be used instead


def solve_system(
    plan: Plan,
    sample: Sample,
    known: Known,
    system: System,
    correct: bool,
    tolerance: float = 1e-12,
    level: float = 0.0,
) -> dict[Node, Array]:
    """Where the equations equal `level`. Regressions stay as they were fitted, near a first estimate."""
    evaluate = sample.evaluator(known)
    start = np.array([evaluate(root) for root in system.roots])
    steady = {node: value for node, value in known.items() if node not in plan.inside[system]}

    def equations(point: Floats) -> Floats:
        trial = steady | dict(zip(system.roots, point, strict=True))
        for mean in plan.inside[system]:
            evaluate = sample.evaluator(trial)
            terms = plan.marginals[mean].terms[:-1] if correct else ()
            trial[mean] = evaluate(mean) + sample.design.mean(sum(evaluate(t.value) for t in terms))
        return np.array(list(map(sample.evaluator(trial), system.equations))) - level

    found = find_root(equations, start, _stepwise(system), tolerance)
    return dict(zip(system.roots, found, strict=True))


def first_roots(plan: Plan, sample: Sample, fitted: Known) -> dict[Node, Array]:
    """Every root by weighting alone: a regression that is not yet fitted is a constant."""
    roots: dict[Node, Array] = {}
    for system in (step for step in plan.steps if isinstance(step, System)):
        roots |= solve_system(plan, sample, {**fitted, **roots}, system, True, 1e-3)
    return roots


def untie(
    plan: Plan, sample: Sample, known: Known, ties: Floats, own: Floats, correct: bool
) -> Floats:
    """Each scalar's error, in terms of the marginal means' own. `ties` gains the equations' rows."""
    evaluate, count = sample.evaluator(known), len(own)
    for row, slopes in enumerate(plan.equations.values(), count):
        ties[row] = [evaluate(slopes[node]) if node in slopes else 0.0 for node in plan.scalars]
    inverse = _inverse(ties)
    errors = np.sqrt(np.diag(sample.design.covariance((inverse[count:, :count] @ own).T)))
    residuals = [
        evaluate(root.system.equations[root.system.roots.index(root)]) for root in plan.equations
    ]
    for row, (root, error) in enumerate(zip(plan.equations, errors, strict=True), count):
        if len(root.system.roots) == 1 and _stepwise(root.system):
            reach = _reach(
                plan, sample, known, root, CRITICAL * error / abs(inverse[row, row]), correct
            )
            if reach > FLAT * CRITICAL * error > 0:
                inner = [plan.scalars.index(node) for node in (root, *plan.inside[root.system])]
                ties[inner, row] *= CRITICAL * error / reach
        elif not abs(inverse[row, count:] @ residuals) <= error / 2 + 1e-9 * abs(known[root]):
            # A change of sign may be a pole, and a search in several unknowns may stop short.
            raise NoRootError(evaluate(root.args[0]), "the search ended away from zero")
    return _inverse(ties)[:, :count]


def _reach(
    plan: Plan, sample: Sample, known: Known, root: Root, noise: float, correct: bool
) -> float:
    """How far a quantile moves if its equation is off by `noise`, as in Woodruff's interval.

    Among tied values, such as whole days, that can be a full step, which no density shows.
    """
    try:
        ends = [
            solve_system(plan, sample, known, root.system, correct, 1e-4, level)[root]
            for level in (-noise, noise)
        ]
    except NoRootError as error:
        raise DataError(
            "The density is near zero at an estimated quantile: its interval runs past the end of "
            "the data. Choose a less extreme level."
        ) from error
    return float(1.01 * np.abs(np.subtract(ends, known[root])).max())  # so that the end is inside


def _stepwise(system: System) -> bool:
    return any(jumps_in(mean.target) for mean in means(system.equations))


def _inverse(ties: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.inv(ties), float)
    except np.linalg.LinAlgError as error:
        raise DataError(
            "The equations of P.solve do not pin down their unknowns: their slope at the root is "
            "singular. Look for a coefficient that repeats another, or that the data do not reach."
        ) from error
