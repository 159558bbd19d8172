"""The data and design, with the means to evaluate a graph on them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxeif.estimation.data.dataset import Dataset
from jaxeif.estimation.data.design import Design
from jaxeif.estimation.densities import Curve, delta_kernel
from jaxeif.graph.evaluate import Evaluator, multiply
from jaxeif.graph.nodes import (
    Applied,
    Array,
    Delta,
    Density,
    External,
    Indicator,
    Integral,
    Mean,
    Node,
    Root,
    is_scalar,
    surface,
    variables_read,
)
from jaxeif.learners.task import Floats, Mask

Known = Mapping[Any, Array]  # by node


@dataclass(frozen=True)
class Sample:
    data: Dataset
    design: Design
    _tests: dict[Node, Array] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.data.size

    def test(self, test: Indicator) -> Array:
        """1, 0 or NaN at each row."""
        if test not in self._tests:
            self._tests[test] = Evaluator(self.data.values)(test)
        return self._tests[test]

    def meets(self, event: Iterable[Indicator]) -> Mask:
        """The rows that count, and are known to meet an event."""
        rows = self.design.counted
        for test in event:
            rows = rows & (self.test(test) == 1)
        return rows

    def may_meet(self, event: Iterable[Indicator]) -> Mask:
        rows = self.design.counted
        for test in event:
            rows = rows & (self.test(test) != 0)
        return rows

    def among(self, rows: Mask) -> "Sample":
        """The same rows, with weight only on some."""
        weights = self.design.weights * rows
        return replace(self, design=replace(self.design, weights=weights / weights.mean()))

    def evaluator(self, known: Known, rows: Mask | None = None) -> "Empirical":
        return Empirical(self, {**self._tests, **known}, rows)


class Empirical(Evaluator):
    """Means that are not known are plain averages, over `rows` if given.

    Whatever else is not yet fitted gets a stand-in, which is enough to see where values are missing.
    """

    whole = (External, Mean)

    def __init__(self, sample: Sample, known: Known, rows: Mask | None) -> None:
        super().__init__(sample.data.values, known)
        self.sample, self.rows = sample, rows

    def _average(self, mean: Mean) -> Array:
        average, target, inside = self.sample.design.mean, self(mean.target), self(mean.restriction)
        if self.rows is None and not mean.event:
            return np.float64(average(target))
        share = inside if self.rows is None else multiply([inside, self.rows])
        return np.float64(average(multiply([share, target]))) / average(share)

    def external(self, node: Node) -> Array:
        if isinstance(node, Mean):
            return self._integral(node) if isinstance(node, Integral) else self._average(node)
        if isinstance(node, Applied):
            return self(node.function) + 0 * sum(map(self, node.move.values))
        return self(node.args[0]) if isinstance(node, Root) else np.float64(1)

    def _integral(self, node: Integral) -> Array:
        """At each row, under the density that was fitted without it."""
        inner = surface(node.target)
        density = next(n for n in inner if isinstance(n, Density))
        scalars = {n: self(n) for n in inner if is_scalar(n)}
        result = np.ones(self.sample.size)
        fits: Any = self.values
        for curve, rows in fits.get((Curve, density), ()):
            along = Evaluator(
                {density.variable.name: curve.grid}, scalars | {density: curve.values}
            )
            result[rows] = np.average(along(node.target), weights=curve.values)
        return result

    def slope(self, c: Node) -> float:
        """The mean of c, with a kernel for the delta at each estimated threshold."""
        for delta in (n for n in surface(c) if isinstance(n, Delta) and n not in self.values):
            gaps = self(delta.args[0])
            on, off = (
                self.sample.evaluator({**self.values, delta: np.float64(x)}, self.rows)(c)
                for x in (1, 0)
            )
            rows = (np.abs(on - off) > 0) & self.sample.design.counted & ~np.isnan(gaps)
            names = ", ".join(map(self.sample.data.describe, variables_read(delta)))
            self.values[delta] = delta_kernel(gaps, rows, names) if rows.any() else np.float64(0)
        return self.sample.design.mean(self(c))


def or_zero(values: Array) -> Floats:
    """For values that are known to be undefined only where they are not needed."""
    return np.asarray(values if np.isfinite(values).all() else np.nan_to_num(values))
