"""Covariates on a common scale, with wild values reined in. Nothing here reads a target."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from jaxeif.learners.task import Floats

Singles = NDArray[np.float32]

KNOT_LEVELS = np.array([0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97])
NORMAL_KNOTS = ndtri(KNOT_LEVELS)
SUMMARY_ROWS = 8192
REACH = 2.0  # how far past the bulk a value may lie, in widths of the bulk


class Scaling(NamedTuple):
    """Per-column summaries. `knots` are quantiles on the standardised scale."""

    low: Floats
    high: Floats
    centre: Floats
    scale: Floats
    knots: Floats  # (features, levels)
    curved: NDArray[np.bool_]  # has more than two values, so a curve is more than a line

    def standardise(self, x: Floats) -> Singles:
        """(features, points) from (points, features). Centring comes before rounding."""
        values = np.empty(x.shape[::-1], np.float32)
        low, high, centre, scale = (each[:, None] for each in self[:4])
        for start in range(0, len(x), 2048):  # in pieces that stay in the cache
            piece = np.ascontiguousarray(x[start : start + 2048].T)
            piece = np.minimum(np.maximum(piece, low), high)
            piece -= centre
            np.multiply(piece, 1 / scale, out=values[:, start : start + 2048], casting="same_kind")
        return values


def summarise(x: Floats, rng: np.random.Generator) -> Scaling:
    """The scaling of `x`, from a sample of its rows."""
    if len(x) > SUMMARY_ROWS:
        x = x[rng.choice(len(x), SUMMARY_ROWS, replace=False)]
    columns = np.sort(x.T, axis=1)
    tail = min(1 + len(x) // 200, (len(x) - 1) // 2)
    first, last = columns[:, tail], columns[:, -1 - tail]
    reach = np.where(last > first, REACH * (last - first), np.inf)
    low = np.maximum(columns[:, 0], first - reach)
    high = np.minimum(columns[:, -1], last + reach)
    columns = np.clip(columns, low[:, None], high[:, None])
    centre = np.where(high > low, columns.mean(axis=1), low)
    # The floor keeps a rare 0/1 column from turning into a few huge values.
    scale = np.where(high > low, np.maximum(columns.std(axis=1), (high - low) / 10), 1)
    columns = (columns - centre[:, None]) / scale[:, None]
    knots = np.reshape([_quantiles(column) for column in columns], (-1, len(KNOT_LEVELS)))
    curved = np.count_nonzero(np.diff(columns, axis=1), axis=1) > 1
    return Scaling(low, high, centre, scale, knots, curved)


def _quantiles(column: Floats) -> Floats:
    """Interpolated between mid-ranks, so that knots fall between tied values and not on them."""
    values, counts = np.unique(column, return_counts=True)
    return np.interp(KNOT_LEVELS, (np.cumsum(counts) - counts / 2) / len(column), values)
