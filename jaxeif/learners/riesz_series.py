"""The part of a Riesz representer that is linear in its parameters, fitted by Newton's method."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeif.learners.task import Floats, Mask

Rows = NDArray[np.intp]

PENALTIES = (1e9, 1e3, 1e2, 1e1)  # in rows' worth of information, strongest first
LEAST_PENALTY = 1e-3
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
FURTHEST = 6.0  # standard deviations, past which a covariate's value makes no more difference
TRIAL_ROWS = 20_000  # enough to choose a penalty


class Basis:
    """Standardised inputs, led by the moved columns' residuals, and terms built from them."""

    def __init__(
        self,
        x: Floats,
        moved: Sequence[int],
        centres: Floats | None,
        rows: Mask,
        flexible: bool,
        stepped: bool,
    ) -> None:
        self.x, self.moved, self.flexible, self.stepped = x, list(moved), flexible, stepped
        self.centres = centres
        raw = self._raw({}, np.flatnonzero(rows))
        self._middle, spread = raw.mean(axis=0), raw.std(axis=0)
        self._scale = np.where(spread > 1e-12 * np.abs(self._middle), spread, np.inf)
        self._lead = len(moved) * (1 if centres is None else 2)
        lead = (raw[:, : self._lead] - self._middle[: self._lead]) / self._scale[: self._lead]
        self._knots = [np.unique(np.quantile(column, KNOTS, method="lower")) for column in lead.T]
        # The intercept and the residuals are a normal treatment's whole answer, so they go free.
        self.free = 1 + (len(moved) if flexible and moved else raw.shape[1])

    def _raw(self, point: Mapping[int, Floats], rows: Rows) -> Floats:
        x = self.x[rows]
        values = np.column_stack(
            [point.get(c, self.x[:, c])[rows] for c in self.moved] or [x[:, :0]]
        )
        others = np.delete(x, self.moved, axis=1)
        if self.centres is None:
            return np.hstack([values, others])
        return np.hstack([values - self.centres[rows], values, self.centres[rows], others])

    def inputs(self, point: Mapping[int, Floats], rows: Rows) -> Floats:
        return np.clip((self._raw(point, rows) - self._middle) / self._scale, -FURTHEST, FURTHEST)

    def terms(self, point: Mapping[int, Floats], rows: Rows) -> Floats:
        z = self.inputs(point, rows)
        parts = [np.ones((len(z), 1)), z]
        if self.flexible and not self.moved:
            parts.append(np.abs(z))
        elif self.flexible:
            for column, knots in zip(z.T[:, :, None], self._knots, strict=False):
                parts.append(np.maximum(column - knots, 0))
                parts += [(column > knots) * 1.0] * self.stepped
            for column in z.T[: len(self.moved), :, None]:  # a spread that varies
                parts.append(column * np.tanh(z[:, self._lead :]))
        return np.hstack(parts)


class Problem(NamedTuple):
    """One representer in one split. Sampling weights and the split are in `inside` and `b`."""

    basis: Basis
    points: Sequence[Mapping[int, Floats]]
    inside: Floats
    b: Floats  # (points, rows)
    draws: Floats  # a uniform number for each row, the same within a cluster
    positive: bool

    @property
    def rows(self) -> Rows:
        return np.flatnonzero((self.inside != 0) | self.b.any(axis=0))

    def cost(self, index: Floats) -> Floats:
        """The loss at a row's own point, for each unit of `inside`."""
        return np.exp(np.minimum(index, 50)) if self.positive else index**2 / 2


def fit_series(problem: Problem) -> Floats:
    """The index h at every row: the representer itself, or its logarithm if it is positive."""
    basis, rows = problem.basis, problem.rows
    own, inside = basis.terms({}, rows), problem.inside[rows]
    pulls = sum(
        b[rows, None] * basis.terms(point, rows)
        for point, b in zip(problem.points, problem.b, strict=True)
    )
    assert isinstance(pulls, np.ndarray)

    def fitted(part: Mask, penalty: float, start: Floats) -> Floats:
        penalties = np.where(np.arange(len(start)) < basis.free, LEAST_PENALTY, penalty)
        return _newton(problem, own[part], inside[part], pulls[part].sum(axis=0), penalties, start)

    start, penalty = np.zeros(own.shape[1]), PENALTIES[0]
    if own.shape[1] > basis.free:
        draws = problem.draws[rows] / min(1, TRIAL_ROWS / len(rows))
        losses = np.zeros((len(PENALTIES), len(rows)))
        for third in range(3):
            aside, beta = (draws * 3).astype(int) == third, start
            for row, trial in zip(losses, PENALTIES, strict=True):
                beta = fitted(~aside & (draws < 1), trial, beta)
                row[aside] = inside[aside] * problem.cost(own[aside] @ beta) - pulls[aside] @ beta
        # A weaker penalty has to win by more than half of the noise in the comparison.
        gains = losses - losses[0]
        scores = gains.sum(axis=1) + 0.5 * np.sqrt((gains**2).sum(axis=1))
        penalty = PENALTIES[np.argmin(scores)]
    beta = fitted(np.ones(len(rows), bool), penalty, start)
    return basis.terms({}, np.arange(len(problem.inside))) @ beta


def _newton(
    problem: Problem, terms: Floats, inside: Floats, pull: Floats, penalties: Floats, beta: Floats
) -> Floats:
    def loss(beta: Floats) -> float:
        return float(inside @ problem.cost(terms @ beta) - pull @ beta + penalties @ beta**2 / 2)

    for _ in range(50):
        index = terms @ beta
        fit = problem.cost(index) if problem.positive else index
        curvature = inside * fit if problem.positive else inside
        score = pull - (inside * fit) @ terms - penalties * beta
        step = np.linalg.solve((terms.T * curvature) @ terms + np.diag(penalties), score)
        if not problem.positive or step @ score < 1e-6:
            return beta + step
        before = loss(beta)
        beta = beta + step * next(
            (s for s in 0.5 ** np.arange(40) if loss(beta + s * step) < before), 0
        )
    return beta
