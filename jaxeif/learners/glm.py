"""Linear and logistic regression by maximum likelihood, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from jaxeif.learners.rows import training_data
from jaxeif.learners.task import Floats, Predictor, Target, Task
from jaxeif.learners.workers import run_jobs

BLOCK_ROWS = 2048  # a block of rows stays in cache between the passes over it
PILOT_ROWS = 8192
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
    design[:, 0] = 1
    np.subtract(task.x, centre, out=design[:, 1:])
    jobs = [(split, target) for split in range(len(task.train)) for target in task.targets]
    fits = run_jobs(lambda job: _fit(task, design, *job), jobs, "Fitting")
    coefficients = np.reshape(fits, (len(task.train), len(task.targets), -1))
    logistic = np.array([target.kind != "real" for target in task.targets])

    def predict_split(job: tuple[Floats, Floats]) -> Floats:
        points, fitted = job
        means = np.empty((len(fitted), len(points)))
        for block in _blocks(len(points)):
            means[:, block] = fitted[:, 1:] @ (points[block] - centre).T + fitted[:, :1]
        means[logistic] = _expit(means[logistic])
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
    x = design.take(rows, axis=0)
    if target.kind == "real":
        return start + _least_squares(x, values - mean, weights)
    return _logistic(x, values, weights, start)


def _least_squares(x: Floats, values: Floats, weights: Floats) -> Floats:
    return _solve(_gram(x, weights), (weights * values) @ x)


def _logistic(x: Floats, values: Floats, weights: Floats, start: Floats) -> Floats:
    """Newton's method, started from a fit to a thinned sample when that is the better start."""

    def evaluate(coefficients: Floats) -> tuple[float, Floats]:
        index = x @ coefficients
        softplus = np.maximum(index, 0) + np.log1p(np.exp(-abs(index)))
        return float(np.sum(weights * (softplus - values * index))), _expit(index)

    coefficients = start
    loss, means = evaluate(start)
    if len(x) > 4 * PILOT_ROWS:
        thin = slice(None, None, 8)
        pilot = _logistic(np.ascontiguousarray(x[thin]), values[thin], weights[thin], start)
        pilot_loss, pilot_means = evaluate(pilot)
        if pilot_loss < loss:
            coefficients, loss, means = pilot, pilot_loss, pilot_means
    for _ in range(MAX_STEPS):
        score = (weights * (values - means)) @ x
        step = _solve(_gram(x, weights * means * (1 - means)), score)
        # Convergence is quadratic, so the error after this last step is about its square.
        if step @ score < 1e-9 * max(loss, 1.0):
            return coefficients + step
        for _ in range(30):
            new_loss, means = evaluate(coefficients + step)
            if new_loss <= loss:
                break
            step = step / 2
        else:
            break
        coefficients, loss = coefficients + step, new_loss
    return coefficients


def _gram(x: Floats, weights: Floats) -> Floats:
    gram = np.zeros((x.shape[1], x.shape[1]))
    for block in _blocks(len(x)):
        gram += (x[block].T * weights[block]) @ x[block]
    return gram


def _solve(gram: Floats, score: Floats) -> Floats:
    """The solution with the shortest standardised slopes. Column 0 is the intercept."""
    means = gram[0, 1:] / gram[0, 0]
    covariance = gram[1:, 1:] - np.outer(means, gram[0, 1:])
    varies = np.diag(covariance) > NEGLIGIBLE * np.diag(gram)[1:]
    scales = varies / np.sqrt(np.where(varies, np.diag(covariance), 1))
    inverse = np.linalg.pinv(covariance * np.outer(scales, scales), NEGLIGIBLE, hermitian=True)
    slopes = scales * (inverse @ (scales * (score[1:] - means * score[0])))
    return np.concatenate([[score[0] / gram[0, 0] - means @ slopes], slopes])


def _expit(index: Floats) -> Floats:
    """Several times faster than SciPy's, which is not vectorised."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-index))


def _blocks(rows: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, rows, BLOCK_ROWS)]
