"""Targeted minimum loss estimation: moves the regressions until the EIF averages zero."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.special import expit, logit

from jaxeif.estimation.fitting.choices import Kind
from jaxeif.estimation.onestep import Solution, solve
from jaxeif.estimation.plan import Plan
from jaxeif.estimation.sample import Known, Sample
from jaxeif.graph.nodes import Mean, Node
from jaxeif.learners.task import Floats

SETTLED = 1e-9
SWEEPS, MOST_SWEEPS = 20, 100  # the rest are spent only while the drift still matters
EDGE = 1e-9  # a logit needs fits strictly between 0 and 1


def negligible_drift(sample: Sample) -> float:
    """The usual criterion: a mean of the EIF below the standard error over log n."""
    return float(1 / (np.sqrt(sample.size) * np.log(sample.size)))


def target(plan: Plan, sample: Sample, fitted: Known, kinds: Mapping[Mean, Kind]) -> Solution:
    known = dict(fitted)
    ratios: dict[Mean, dict[Node, None]] = defaultdict(dict)
    for expansion in plan.marginals.values():
        for term in expansion.terms[:-1]:
            ratios[term.mean][term.ratio] = None
    for mean in plan.written:
        if mean.given and kinds[mean] != "real":
            known[mean] = np.clip(known[mean], 0, 1)
    for sweep in range(MOST_SWEEPS):
        solution = solve(plan, sample, known, correct=False)
        if solution.drift < (SETTLED if sweep < SWEEPS else negligible_drift(sample)):
            break
        for mean in sorted(ratios, key=lambda node: node.index):
            evaluate = sample.evaluator(known)
            # The update reaches every row, so it leaves out the indicator of the event.
            columns = [np.broadcast_to(evaluate(ratio), sample.size) for ratio in ratios[mean]]
            values = evaluate(mean.target)
            weights = sample.design.weights * (sample.meets(mean.event) & np.isfinite(values))
            known[mean] = _fluctuate(
                known[mean], values, np.nan_to_num(columns).T, weights, kinds[mean] != "real"
            )
    return solution


def _fluctuate(fit: Floats, y: Floats, clever: Floats, weights: Floats, logistic: bool) -> Floats:
    """One Newton step on the loss along the clever covariates, halved until the loss falls."""
    rows = np.flatnonzero((weights > 0) & np.isfinite(fit))
    h, w, y = clever[rows], weights[rows], y[rows]
    if np.array_equal(y, fit[rows]):
        return fit
    start = logit(np.clip(fit, EDGE, 1 - EDGE)) if logistic else fit
    mean = expit(start[rows]) if logistic else start[rows]
    curvature = w * mean * (1 - mean) if logistic else w
    scale = np.sqrt(curvature @ h**2)
    scale[scale == 0] = 1
    h = h / scale
    hessian = (h.T * curvature) @ h + 1e-10 * np.eye(len(scale))
    direction = clever @ (np.linalg.solve(hessian, h.T @ (w * (y - mean))) / scale)
    if not logistic:
        return np.asarray(start + direction)

    def loss(step: float) -> float:
        score = start[rows] + step * direction[rows]
        return float(w @ (np.logaddexp(0, score) - y * score))

    before = loss(0) * (1 + 1e-12)
    step = next((step for step in 0.5 ** np.arange(30) if loss(step) <= before), 0.0)
    return np.asarray(expit(start + step * direction))
