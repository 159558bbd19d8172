"""A family of targets as one regression, on pairs of a row and a target.

The target becomes an input, so arms and periods share what they have in common, and the same
compiled code serves any number of them. Large families are thinned, rare cases last.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from jaxeif.learners.covariates import Singles
from jaxeif.learners.rows import Indices, training_data
from jaxeif.learners.task import Floats, LearnerError, Target, Task


class Scale(NamedTuple):
    """How a fitted index becomes the targets' means. Arrays are (targets, 1)."""

    logistic: bool
    base: Floats  # each target's own mean, on the scale of the link: where its fit starts
    unit: float
    lowest: Floats
    highest: Floats

    def means(self, index: Singles) -> Floats:
        """(targets, points) from the same. A target that never varied keeps its one value."""
        means = self.base + self.unit * index.astype(float)
        if self.logistic:
            means = 1 / (1 + np.exp(-means.clip(-20, 20)))
        else:
            low, high = self.lowest.min(), self.highest.max()
            means = means.clip(low - (high - low) / 2, high + (high - low) / 2)
        return np.where(self.highest > self.lowest, means, self.lowest)


class Pairs(NamedTuple):
    """Pairs in random order. Real values are standardised."""

    rows: Indices
    targets: Indices
    values: Floats
    offsets: Floats


class Family:
    """One split's training data for targets of one quantity and one kind."""

    def __init__(self, task: Task, targets: Sequence[Target], split: int) -> None:
        self.task, self.binary = task, targets[0].kind == "binary"
        self.label = targets[0].label + " and its family" * (len(targets) > 1)
        rows, values = zip(*[training_data(task, target, split) for target in targets], strict=True)
        summaries = [
            _summary(*each) for each in zip(values, (task.weights[r] for r in rows), strict=True)
        ]
        self.means, variances, lowest, highest = np.transpose(summaries)[..., None]
        if not np.isfinite(variances).all():
            raise LearnerError(f"The loss of {self.label} is not finite: its values are too large.")
        if targets[0].kind == "real":
            unit = np.sqrt(np.average(variances[:, 0], weights=[len(each) for each in rows]))
            self.scale = Scale(False, self.means, unit, lowest, highest)
        else:
            self.scale = Scale(True, logit(self.means.clip(1e-9, 1 - 1e-9)), 1.0, lowest, highest)
        self.codes = _codes(rows, len(task.x))
        self._strata = {
            target: self._stratify(rows[target], values[target])
            for target in np.flatnonzero(highest > lowest)
        }
        self._counts = [len(rows) for strata in self._strata.values() for rows, _ in strata]
        self.size = sum(self._counts)
        # What limits a fit: the rarer value of a binary target, and otherwise the rows.
        self.evidence = sum(min(len(rows) for rows, _ in own) for own in self._strata.values())

    def draw(self, size: int, rng: np.random.Generator) -> Pairs:
        """About `size` pairs at most, shared evenly among targets and a binary one's two values."""
        quota = _quota(self._counts, size)
        parts = []
        for target, strata in self._strata.items():
            base = self.scale.base[target, 0]
            # Sampling on a binary outcome shifts its log odds by a known amount.
            rates = [min(1, quota / len(rows)) for rows, _ in strata]
            offset = base + np.log(rates[-1] / rates[0]) if self.scale.logistic else 0.0
            for rows, values in strata:
                kept = rng.choice(len(rows), min(quota, len(rows)), replace=False, shuffle=False)
                drawn = values[kept]
                if not self.scale.logistic:
                    drawn = (drawn - base) / self.scale.unit
                parts.append(
                    (rows[kept], np.full(len(kept), target), drawn, np.full(len(kept), offset))
                )
        order = rng.permutation(sum(len(part[0]) for part in parts))
        return Pairs(*(np.concatenate(field)[order] for field in zip(*parts, strict=True)))

    def weights(self, pairs: Pairs, inputs: Singles) -> Floats:
        """Sampling weights, scaled to sum to the effective number of pairs."""
        weights: Floats = self.task.weights[pairs.rows]
        weights = weights * (weights.sum() / np.square(weights).sum())
        if self.task.clusters is None:
            return weights
        errors = pairs.values - self.scale.logistic / (1 + np.exp(-pairs.offsets))
        return weights / _design_effect(inputs * (weights * errors), self.units(pairs))

    def units(self, pairs: Pairs) -> Indices:
        """Each pair's cluster, or else its row."""
        return pairs.rows if self.task.clusters is None else self.task.clusters[pairs.rows]

    def _stratify(self, rows: Indices, values: Floats) -> list[tuple[Indices, Floats]]:
        if not self.binary:
            return [(rows, values)]
        parts = (np.flatnonzero(values == 0), np.flatnonzero(values != 0))
        return [(rows[part], values[part]) for part in parts]


def _summary(values: Floats, weights: Floats) -> tuple[float, float, float, float]:
    with np.errstate(over="ignore", invalid="ignore"):
        mean = weights @ values / weights.sum()
        return mean, weights @ (values - mean) ** 2 / weights.sum(), values.min(), values.max()


def _quota(counts: Sequence[int], size: int) -> int:
    """The largest cap on every count that brings their total within `size`."""
    ordered = np.sort(counts)
    before = np.cumsum(ordered) - ordered
    return max(1, int(np.max((size - before) // np.arange(len(ordered), 0, -1))))


def _design_effect(scores: Floats, clusters: Indices) -> float:
    """By how much clustering inflates the variance of a score, for the worst-hit input."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    clusters = np.unique(clusters, return_inverse=True)[1]
    clustered = [np.square(np.bincount(clusters, score)).sum() for score in scores]
    return max(1.0, float(np.max(clustered / (np.square(scores).sum(axis=1) + 1e-30))))


def _codes(rows: Sequence[Indices], total: int) -> Singles:
    """(codes, targets): code j marks target j and the targets whose rows lie strictly within its.

    Disjoint arms get one code each. Nested risk sets get "this period or later in this arm",
    which lets neighbouring periods, and the periods of one arm, share an effect.
    """
    if len(rows) <= 2:
        return np.eye(len(rows), dtype=np.float32)
    stride = 1 + total // 20_000
    masks = np.zeros((len(rows), total // stride + 1), np.float32)
    for mask, indices in zip(masks, rows, strict=True):
        mask[indices[indices % stride == 0] // stride] = 1
    shared = masks @ masks.T
    counts = shared.diagonal()
    within = (shared == counts) & (counts[:, None] > counts) & (counts > 0)
    return np.asarray(within | np.eye(len(rows), dtype=bool), np.float32)
