"""Decides, from `learner=`, how each regression gets its values."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from jaxeif.errors import DataError, suggestion
from jaxeif.estimation.data.column import read_column
from jaxeif.estimation.data.features import Covariates
from jaxeif.estimation.data.table import Table
from jaxeif.estimation.plan import Plan
from jaxeif.estimation.sample import Sample
from jaxeif.graph.nodes import Applied, External, Indicator, Mean, Node, is_binary, surface
from jaxeif.learners.net import Net
from jaxeif.learners.outside import Outside
from jaxeif.learners.task import Floats, Learner, LearnerError, Mask

Kind = Literal["real", "binary", "fraction"]


@dataclass(frozen=True)
class Subset:
    """A learner that sees only some columns: `learner={"Pr(A=1 | W)": Subset(["age"], GLM())}`.

    Without a learner of its own, it uses the default one.
    """

    columns: Sequence[Hashable]
    learner: Any = None


@dataclass(frozen=True, eq=False)
class Choice:
    """Either a learner, or known values."""

    learner: Learner | None = None
    columns: frozenset[Hashable] | None = None
    known: Floats | None = None

    def describe(self) -> str:
        if self.learner is None:
            return "given values"
        name = type(getattr(self.learner, "estimator", self.learner)).__name__
        return name if self.columns is None else f"{name} on {sorted(self.columns, key=str)}"


def target_kinds(plan: Plan, sample: Sample) -> dict[Mean, Kind]:
    """The kind of each mean's target, found without fitting anything."""
    kinds: dict[Mean, Kind] = {}
    rng = np.random.default_rng(0)

    def is_fraction(node: Node) -> bool:
        if isinstance(node, Applied) and node.move.slope is None:
            return is_fraction(node.function)
        return isinstance(node, Mean) and kinds[node] != "real"

    for mean in (node for node in plan.nodes if isinstance(node, Mean)):
        inner = [node for node in surface(mean.target) if isinstance(node, Mean | External)]
        if is_binary(mean.target):
            kinds[mean] = "binary"
        elif not all(map(is_fraction, inner)):
            kinds[mean] = "real"
        elif mean.target in inner:
            kinds[mean] = "fraction"
        else:  # the means inside are fractions, so try values over their whole range
            trials = {
                node: rng.random(sample.size) ** rng.choice([0.02, 1, 50], sample.size)
                for node in inner
            }
            values = sample.evaluator(trials)(mean.target)
            if inner:
                outside = np.abs(values - 0.5) > 0.5 + 1e-12
            else:
                outside = (values != 0) & (values != 1) & ~np.isnan(values)
            narrow: Kind = "fraction" if inner else "binary"
            kinds[mean] = "real" if np.any(outside & sample.meets(mean.event)) else narrow
    return kinds


class Chooser:
    def __init__(
        self,
        plan: Plan,
        kinds: Mapping[Mean, Kind],
        covariates: Covariates,
        table: Table,
        kept: Mask,
    ) -> None:
        self.plan, self.kinds, self.covariates = plan, kinds, covariates
        self.table, self.kept = table, kept
        self._learners: dict[int, Learner] = {id(None): Net()}

    def choose(self, learner: Any) -> dict[Mean, Choice]:
        by_label = dict(learner) if isinstance(learner, Mapping) else {"default": learner}
        default = by_label.pop("default", None)
        if not _is_learner(default):
            raise LearnerError(
                "`learner` must be Net(), GLM(), a scikit-learn estimator, a (regressor, classifier) "
                f"pair or a dict by label, not {default!r}."
            )
        choices: dict[Mean, Choice] = {}
        inherited = default.learner if isinstance(default, Subset) else default
        labels = self._labels()
        for label, option in by_label.items():
            if (key := "".join(str(label).split())) not in labels:
                raise LearnerError(
                    f"`learner` has {label!r}, which is not a regression of this estimand. "
                    + suggestion(label, [*self.plan.labels.values(), "default"])
                )
            mean, opposite = labels[key]
            if isinstance(option, Subset) and option.learner is None:
                option = Subset(option.columns, inherited)
            if _is_learner(option):
                choice = self._learner(mean, option)
            else:
                known = self._known(mean, option)
                choice = Choice(known=1 - known if opposite else known)
            if mean in choices and not _agree(choices[mean], choice):
                raise LearnerError(
                    f"`learner` gives two choices for the one regression {self.plan.labels[mean]}. "
                    "An event and its opposite share a regression: keep one."
                )
            choices[mean] = choice
        return {m: choices.get(m) or self._learner(m, default) for m in self.plan.labels}

    def _labels(self) -> dict[str, tuple[Mean, bool]]:
        """A probability also answers to the label of its opposite."""
        plan, graph = self.plan, self.plan.model.graph
        labels = {label: (mean, False) for mean, label in plan.labels.items()}
        for mean in plan.regressions:
            labels.setdefault(plan.text.spell(mean).text, (mean, False))
            if isinstance(mean.target, Indicator):
                opposite = graph.mean(graph.negate(mean.target), mean.given, mean.event)
                labels.setdefault(plan.text.spell(opposite).text, (mean, True))
        return {"".join(label.split()): found for label, found in labels.items()}

    def _learner(self, mean: Mean, option: Any) -> Choice:
        label, binary = self.plan.labels[mean], self.kinds[mean] == "binary"
        if isinstance(option, tuple | list):
            return self._learner(mean, option[binary])
        if isinstance(option, Subset):
            if not _is_learner(option.learner):
                raise LearnerError(f"Subset takes columns and a learner, not {option.learner!r}.")
            available = [column.name for column in self.covariates.columns(mean.given)]
            wanted = [option.columns] if isinstance(option.columns, str) else option.columns
            for name in wanted:
                if name not in available:
                    raise DataError(
                        f"{name!r} is not a covariate of {label}. {suggestion(name, available)}"
                    )
            return Choice(self._learner(mean, option.learner).learner, frozenset(wanted))
        wrapped = Outside(option) if hasattr(option, "fit") else option
        learner = self._learners.setdefault(id(option), wrapped)
        if isinstance(learner, Outside):
            learner.require_suits(label, binary)
        return Choice(learner)

    def _known(self, mean: Mean, option: Any) -> Floats:
        label = self.plan.labels[mean]
        if isinstance(option, Real):
            values = np.full(len(self.kept), float(option))
        else:
            column = read_column(self.table.one(option, f"the values of {label}"))
            if column.labels is not None:
                raise LearnerError(f"The values given for {label} must be numbers.")
            values = column.values
        probability = isinstance(mean, Mean) and self.plan.text.is_probability(mean)
        if probability and np.any((values < 0) | (values > 1)):
            raise LearnerError(f"The values given for the probability {label} are outside [0, 1].")
        return values[self.kept]


def _is_learner(option: Any) -> bool:
    if isinstance(option, type):
        raise LearnerError(f"`learner` needs an instance: pass {option.__name__}(), not the class.")
    if isinstance(option, tuple | list):
        return len(option) == 2 and all(map(_is_learner, option))
    return (
        option is None
        or isinstance(option, Subset)
        or any(callable(getattr(option, method, None)) for method in ("fit", "train"))
    )


def _agree(first: Choice, second: Choice) -> bool:
    if first.known is None or second.known is None:
        return first.describe() == second.describe()
    return np.allclose(first.known, second.known, rtol=0, atol=1e-9, equal_nan=True)
