"""Kernel estimates: of a whole density, and of the slope of a mean across a threshold."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxeif.errors import DataError
from jaxeif.learners.task import Floats, Mask

GRID = 4096
FEWEST_VALUES = 20
FEWEST_EACH_SIDE = 5


class Curve(NamedTuple):
    """A density on an even grid, never quite zero so that it has a logarithm."""

    grid: Floats
    values: Floats

    def at(self, points: Floats) -> Floats:
        return np.interp(points, self.grid, self.values)


def fit_density(values: Floats, weights: Floats, name: str) -> Curve:
    """A Gaussian kernel estimate, by binning. Only its squared error reaches a corrected estimate."""
    _require_continuous(values, name)
    low, first, third, high = np.quantile(values, [1e-4, 0.25, 0.75, 1 - 1e-4])
    width = 0.9 * min(values.std(), (third - first) / 1.35 or np.inf) * len(values) ** -0.2
    width = max(width, 2 * (high - low) / GRID)
    mass, edges = np.histogram(values, GRID, (low - 5 * width, high + 5 * width), weights=weights)
    step = edges[1] - edges[0]
    reach = int(4 * width / step)
    smooth = np.convolve(
        mass, np.exp(-((np.arange(-reach, reach + 1) * step / width) ** 2) / 2), "same"
    )
    smooth += smooth.mean() / len(values)
    return Curve(edges[:-1] + step / 2, smooth / (smooth.sum() * step))


def delta_kernel(gaps: Floats, rows: Mask, name: str) -> Floats:
    """A bump of area 1 around gap 0, over the nearest of `rows`.

    Their number is Hall and Sheather's, which is chosen for the coverage of a quantile's interval.
    """
    near = gaps[rows]
    _require_continuous(near, name)
    below, above = np.count_nonzero(near <= 0), np.count_nonzero(near >= 0)
    if min(below, above) < FEWEST_EACH_SIDE:
        raise _thin(name, f"only {min(below, above)} rows lie beyond it")
    z = special.ndtri(np.clip(below / len(near), 1e-9, 1 - 1e-9))
    share = (1.5 * 1.96**2 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1) / len(near)) ** (1 / 3)
    distances = np.sort(np.abs(near))
    count = min(int(2 * share * len(near)) + 2, len(near) - 1)
    distinct = np.unique(distances)
    width = max(distances[count], distinct[min(10, len(distinct) - 1)])
    edges = np.unique(np.clip(near, -width, width))
    holes = np.diff(edges)
    if holes.max() > width * max(0.5, 2 * (np.log(len(holes)) + 12) / len(holes)):
        raise _thin(name, f"there are no values over a stretch of {holes.max():.3g} beside it")
    return 0.75 * np.maximum(1 - (gaps / width) ** 2, 0) / width


def _thin(name: str, reason: str) -> DataError:
    return DataError(
        f"The density of {name} is near zero at an estimated threshold, such as a quantile: "
        f"{reason}. The standard error divides by that density. Choose a level where there are data."
    )


def _require_continuous(values: Floats, name: str) -> None:
    if (
        len(np.unique(values[:5000])) < FEWEST_VALUES
        and (count := len(np.unique(values))) < FEWEST_VALUES
    ):
        raise DataError(
            f"{name} takes only {count} values, so it has no density, which a quantile or an "
            "estimated threshold needs. Estimate the probabilities of fixed ranges instead."
        )
