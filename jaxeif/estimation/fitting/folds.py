"""Splits rows for cross-fitting, spreading each event over the folds and keeping clusters whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from jaxeif.errors import DataError
from jaxeif.estimation.data.design import Codes, Design
from jaxeif.learners.task import Mask

MOST_SPLITS = 1_000


@dataclass(frozen=True)
class Splits:
    """The held-out rows of the splits of one repeat cover every row once."""

    train: Mask  # (splits, rows)
    held_out: Sequence[Codes]
    repeats: int
    folds: int

    @property
    def per_repeat(self) -> int:
        return len(self.held_out) // self.repeats


def make_splits(
    folds: int | Codes, repeats: int, events: Sequence[Mask], design: Design, seed: int
) -> Splits:
    size = len(design.weights)
    count = folds if isinstance(folds, int) else int(folds.max()) + 1
    if count < 1 or repeats < 1 or count * repeats > MOST_SPLITS:
        raise DataError(
            f"There are {count:,} folds and {repeats:,} repeats. Each must be at least 1, and their "
            f"product at most {MOST_SPLITS:,}."
        )
    if repeats > 1 and (count == 1 or not isinstance(folds, int)):
        raise DataError("`repeats` draws new folds, so `folds` must be a count of at least 2.")
    if count == 1:
        return Splits(np.ones((1, size), bool), [np.arange(size)], 1, 1)
    if isinstance(folds, int):
        rng = np.random.default_rng(seed)
        rarest = _rarest_event(events, design)
        dimensions = design.clusters or (None,)
        draws = [[_deal(rarest, units, count, rng) for units in dimensions] for _ in range(repeats)]
    else:
        _require_whole_clusters(folds, design)
        draws = [[folds]]
    train, held_out = [], []
    for labels in draws:
        # With two-way clusters, a cell is predicted from rows that share neither of its folds.
        for cell in product(range(count), repeat=len(labels)):
            inside = np.array([own == fold for own, fold in zip(labels, cell, strict=True)])
            train.append(~inside.any(axis=0))
            held_out.append(np.flatnonzero(inside.all(axis=0)))
    return Splits(np.array(train), held_out, repeats, count)


def _rarest_event(events: Sequence[Mask], design: Design) -> Codes:
    """For each row, the rank by size of the smallest event that it is in."""
    ranks = np.where(design.counted, len(events), len(events) + 1).astype(np.int16)
    for rank, rows in reversed(list(enumerate(sorted(events, key=np.count_nonzero)))):
        ranks = np.where(rows, np.int16(rank), ranks)
    return ranks


def _deal(strata: Codes, units: Codes | None, count: int, rng: np.random.Generator) -> Codes:
    if units is not None:
        own = np.full(units.max() + 1, strata.max())
        np.minimum.at(own, units, strata)
        return _deal(own, None, count, rng)[units]
    shuffled = rng.permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    folds = np.empty(len(strata), np.int16)
    folds[order] = np.resize(np.arange(count, dtype=np.int16), len(strata))
    return folds


def _require_whole_clusters(folds: Codes, design: Design) -> None:
    for units in design.clusters:
        first = folds[np.unique(units, return_index=True)[1]]
        if split := len(np.unique(units[folds != first[units]])):
            raise DataError(
                f"`folds` splits {split:,} clusters. Give all rows of a cluster one fold, or pass a "
                "count."
            )
