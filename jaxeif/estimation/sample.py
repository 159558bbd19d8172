"""The data and design, with the means to evaluate a graph on them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxeif.estimation.data.dataset import Dataset
from jaxeif.estimation.data.design import Design
from jaxeif.graph.evaluate import Evaluator, multiply
from jaxeif.graph.nodes import Array, Indicator, Mean, Node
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

    def evaluator(self, known: Known, rows: Mask | None = None) -> Evaluator:
        """Marginal means that are not `known` are plain averages, over `rows` if given."""

        def average(mean: Mean, target: Array, inside: Array) -> np.float64:
            if rows is None and not mean.event:
                return np.float64(self.design.mean(target))
            share = inside if rows is None else multiply([inside, rows])
            return np.float64(self.design.mean(multiply([share, target]))) / self.design.mean(share)

        return Evaluator(self.data.values, {**self._tests, **known}, average)


def or_zero(values: Array) -> Floats:
    """For values that are known to be undefined only where they are not needed."""
    return np.asarray(values if np.isfinite(values).all() else np.nan_to_num(values))
