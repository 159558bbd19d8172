"""Linear and logistic regression by maximum likelihood, in float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from jaxeif.learners.rows import Indices, training_data
from jaxeif.learners.task import Floats, Predictor, Target, Task
from jaxeif.learners.workers import run_jobs, stop_if_abandoned

BLOCK_ROWS = 8192  # a block of rows stays in cache between the passes over it
PILOT_ROWS = 30_000
MAX_STEPS = 60
NEGLIGIBLE = 1e-12  # relative size below which a variance is taken for rounding error


@dataclass(frozen=True)
class GLM:
    """Least squares for real targets, logistic regression for targets between 0 and 1.

    Each regression has an intercept and one unpenalised slope per covariate. Collinear columns
    share their effect, and under separation the probabilities stop just short of 0 and 1.
    """

    def train(self, tasks: Sequence[Task]) -> list[Predictor]:
        """One predictor for each task."""
        return [_train(task) for task in tasks]


def _train(task: Task) -> Predictor:
    centre = np.median(task.x[:: max(1, len(task.x) // 512)], axis=0)
    design = np.empty((len(task.x), 1 + len(centre)))

    def fill(rows: slice) -> None:
        design[rows, 0] = 1
        np.subtract(task.x[rows], centre, out=design[rows, 1:])

    run_jobs(fill, _blocks(len(design), 8 * BLOCK_ROWS), "Preparing")
    jobs = [(split, target) for split in range(len(task.train)) for target in task.targets]
    fits = run_jobs(lambda job: _fit(task, design, *job), jobs, "Fitting")
    coefficients = np.reshape(fits, (len(task.train), len(task.targets), -1))
    logistic = np.array([target.kind != "real" for target in task.targets])

    def predict_split(job: tuple[Floats, Floats]) -> Floats:
        points, fitted = job
        means = np.empty((len(fitted), len(points)))
        for block in _blocks(len(points), BLOCK_ROWS):
            means[:, block] = fitted[:, 1:] @ (points[block] - centre).T + fitted[:, :1]
        means[logistic] = expit(means[logistic])
        return means.T

    return lambda points: run_jobs(
        predict_split, list(zip(points, coefficients, strict=True)), "Predicting"
    )


def _fit(task: Task, design: Floats, split: int, target: Target) -> Floats:
    rows, values = training_data(task, target, split)
    weights = task.weights[rows]
    constant = values.min() == values.max()
    mean = values[0] if constant else np.average(values, weights=weights)
    start = np.zeros(design.shape[1])
    start[0] = mean if target.kind == "real" else logit(mean)
    if constant:
        return start
    if target.kind == "real":
        _, score, gram = _Problem(design, rows, values - mean, weights).least_squares()
        return start + _solve(gram, score)
    return _logistic(_Problem(design, rows, values, weights), start)


class _Problem(NamedTuple):
    """Some rows of a design matrix. Sums over them are the loss, the score and the Gram matrix."""

    design: Floats
    rows: Indices
    values: Floats
    weights: Floats

    def least_squares(self) -> tuple[float, Floats, Floats]:
        return self._sums(lambda _, values: (0.0, values, 1.0))

    def logistic(self, coefficients: Floats) -> tuple[float, Floats, Floats]:
        def per_row(x: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
            index = x @ coefficients
            odds = np.exp(-abs(index))  # of the less likely value
            likelier = 1 / (1 + odds)
            losses = np.maximum(index, 0) - np.log(likelier) - values * index
            means = likelier * np.where(index > 0, 1, odds)
            return losses, values - means, odds * likelier**2

        return self._sums(per_row)

    def _sums(
        self, per_row: Callable[[Floats, Floats], tuple[Any, Any, Any]]
    ) -> tuple[float, Floats, Floats]:
        width = self.design.shape[1]
        loss, score, gram = 0.0, np.zeros(width), np.zeros((width, width))
        for block in _blocks(len(self.rows), BLOCK_ROWS):
            stop_if_abandoned()
            x, weights = self.design.take(self.rows[block], axis=0), self.weights[block]
            losses, errors, curvatures = per_row(x, self.values[block])
            loss += (weights * losses).sum()
            # Unlike `@` with a small result, `dot` lets other threads run meanwhile.
            score += np.dot(weights * errors, x)
            x *= np.sqrt(weights * curvatures)[:, None]
            gram += np.dot(x.T, x)
        return loss, score, gram


def _logistic(problem: _Problem, start: Floats) -> Floats:
    """Newton's method, started from a fit to a thinned sample when that is the better start."""
    coefficients = start
    if len(problem.rows) > PILOT_ROWS:
        design, rows, values, weights = problem
        coefficients = _logistic(_Problem(design, rows[::8], values[::8], weights[::8]), start)
    loss, score, gram = problem.logistic(coefficients)
    null_loss = problem.weights @ (np.logaddexp(start[0], 0) - problem.values * start[0])
    if coefficients is not start and not loss < null_loss:
        coefficients, (loss, score, gram) = start, problem.logistic(start)
    for _ in range(MAX_STEPS):
        step = _solve(gram, score)
        # Convergence is quadratic, so the error after this last step is about its square.
        if step @ score < 1e-9 * max(loss, 1.0):
            return coefficients + step
        for _ in range(30):
            new_loss, score, gram = problem.logistic(coefficients + step)
            if new_loss <= loss:
                break
            step = step / 2
        else:
            break
        coefficients, loss = coefficients + step, new_loss
    return coefficients


def _solve(gram: Floats, score: Floats) -> Floats:
    """The solution with the shortest standardised slopes. Column 0 is the intercept."""
    means = gram[0, 1:] / gram[0, 0]
    covariance = gram[1:, 1:] - np.outer(means, gram[0, 1:])
    varies = np.diag(covariance) > NEGLIGIBLE * np.diag(gram)[1:]
    scales = varies / np.sqrt(np.where(varies, np.diag(covariance), 1))
    inverse = np.linalg.pinv(covariance * np.outer(scales, scales), NEGLIGIBLE, hermitian=True)
    slopes = scales * (inverse @ (scales * (score[1:] - means * score[0])))
    return np.concatenate([[score[0] / gram[0, 0] - means @ slopes], slopes])


def _blocks(rows: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, rows, size)]
