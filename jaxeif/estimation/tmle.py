"""Targeted minimum loss estimation: moves the regressions until the EIF averages zero."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from jaxeif.estimation.data.design import Codes
from jaxeif.estimation.fitting.choices import Kind
from jaxeif.estimation.onestep import Solution, solve
from jaxeif.estimation.plan import Plan
from jaxeif.estimation.sample import Empirical, Known, Sample, or_zero
from jaxeif.graph.nodes import Mean, Node
from jaxeif.learners.task import Floats

SETTLED = 1e-9
SWEEPS, MOST_SWEEPS = 20, 100  # the rest are spent only while the drift still matters
EDGE = 1e-9  # a logit needs fits strictly between 0 and 1


def negligible_drift(sample: Sample) -> float:
    """The usual criterion: a mean of the EIF below the standard error over log n."""
    return float(1 / (np.sqrt(sample.size) * np.log(sample.size)))


class Path(NamedTuple):
    """The directions in which one regression may move: a clever covariate for each parameter."""

    fit: Floats
    clever: Floats  # (rows, parameters)
    parameters: list[int]
    rows: Codes  # those that the regression is fitted on
    y: Floats  # at those rows, as are the weights
    weights: Floats


def target(plan: Plan, sample: Sample, fitted: Known, kinds: Mapping[Mean, Kind]) -> Solution:
    known, blocks = dict(fitted), _blocks(plan, kinds)
    for mean in plan.written:
        if mean.given and kinds[mean] != "real":
            known[mean] = np.clip(known[mean], 0, 1)
    for sweep in range(MOST_SWEEPS):
        solution = solve(plan, sample, known, correct=False)
        if solution.drift < (SETTLED if sweep < SWEEPS else negligible_drift(sample)):
            break
        for block in blocks:
            evaluate = sample.evaluator(known)
            paths = {mean: _path(evaluate, mean, ratios) for mean, ratios in block.items()}
            paths = {m: p for m, p in paths.items() if not np.array_equal(p.y, p.fit[p.rows])}
            if paths:
                logistic = kinds[next(iter(paths))] != "real"
                known |= zip(paths, _fluctuate(list(paths.values()), logistic), strict=True)
    return solution


def _blocks(plan: Plan, kinds: Mapping[Mean, Kind]) -> list[dict[Mean, dict[int, Node]]]:
    """Regressions that move together, innermost first, each with its weight in each marginal mean.

    A hazard serves every later point of a curve, and has too few events for a parameter for each.
    So probabilities that serve several means share one parameter for each of them.
    """
    ratios: dict[Mean, dict[int, Node]] = defaultdict(dict)
    for number, expansion in enumerate(plan.marginals.values()):
        for term in expansion.terms[:-1]:
            ratios[term.mean][number] = term.ratio
    blocks: dict[Mean | None, dict[Mean, dict[int, Node]]] = defaultdict(dict)
    for mean in sorted(ratios, key=lambda node: node.index):
        distinct = {ratio: number for number, ratio in ratios[mean].items()}
        if len(distinct) > 1 and kinds[mean] == "binary" and not mean.target.estimated:
            blocks[None][mean] = ratios[mean]
        else:
            blocks[mean][mean] = {number: ratio for ratio, number in distinct.items()}
    return list(blocks.values())


def _path(evaluate: Empirical, mean: Mean, ratios: Mapping[int, Node]) -> Path:
    sample, fit, y = evaluate.sample, evaluate(mean), evaluate(mean.target)
    # The update reaches every row, so it leaves out the indicator of the event.
    columns = [np.broadcast_to(or_zero(evaluate(ratio)), sample.size) for ratio in ratios.values()]
    rows = np.flatnonzero(sample.meets(mean.event) & np.isfinite(y) & np.isfinite(fit))
    return Path(fit, np.array(columns).T, list(ratios), rows, y[rows], sample.design.weights[rows])


def _fluctuate(paths: Sequence[Path], logistic: bool) -> list[Floats]:
    """One Newton step on the summed loss, halved until the loss falls."""
    starts = [logit(np.clip(p.fit, EDGE, 1 - EDGE)) if logistic else p.fit for p in paths]
    numbers = np.unique(np.concatenate([path.parameters for path in paths]))
    slots = [np.searchsorted(numbers, path.parameters) for path in paths]
    score, hessian = np.zeros(len(numbers)), np.zeros((len(numbers), len(numbers)))
    for path, start, own in zip(paths, starts, slots, strict=True):
        h, mean = path.clever[path.rows], expit(start[path.rows]) if logistic else start[path.rows]
        curvature = path.weights * mean * (1 - mean) if logistic else path.weights
        score[own] += (path.weights * (path.y - mean)) @ h
        hessian[np.ix_(own, own)] += (h.T * curvature) @ h
    scale = np.sqrt(np.diag(hessian))
    scale[scale == 0] = 1
    hessian = hessian / np.outer(scale, scale) + 1e-10 * np.eye(len(scale))
    parameters = np.linalg.solve(hessian, score / scale) / scale
    moves = [path.clever @ parameters[own] for path, own in zip(paths, slots, strict=True)]
    if not logistic:
        return [start + move for start, move in zip(starts, moves, strict=True)]

    def loss(step: float) -> float:
        total = 0.0
        for path, start, move in zip(paths, starts, moves, strict=True):
            index = start[path.rows] + step * move[path.rows]
            total += float(np.sum(path.weights * (np.logaddexp(0, index) - path.y * index)))
        return total

    before = loss(0) * (1 + 1e-12)
    step = next((step for step in 0.5 ** np.arange(50) if loss(step) <= before), 0.0)
    return [expit(start + step * move) for start, move in zip(starts, moves, strict=True)]
