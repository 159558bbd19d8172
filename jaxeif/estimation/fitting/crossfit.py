"""Fits every regression once per split, in stages, so that a nested target is ready in time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxeif.errors import DataError
from jaxeif.estimation.data.features import Covariates, matrix
from jaxeif.estimation.fitting.bounds import Bounds
from jaxeif.estimation.fitting.choices import Choice, Kind
from jaxeif.estimation.fitting.folds import Splits
from jaxeif.estimation.plan import Plan
from jaxeif.estimation.sample import Sample, or_zero
from jaxeif.graph.nodes import Array, Mean, Node, variables_read
from jaxeif.learners.task import Floats, Learner, LearnerError, Predictor, Target, Task

CHUNK = 2**22  # values of the covariates predicted at a time, in each split
FEWEST_FOR_CORRECTION = 50  # effective rows


class Job(NamedTuple):
    learner: Learner
    task: Task
    accept: Callable[[Predictor], None]


@dataclass
class CrossFit:
    plan: Plan
    sample: Sample
    covariates: Covariates
    splits: Splits
    kinds: Mapping[Mean, Kind]
    choices: Mapping[Mean, Choice]
    bounds: Bounds
    seed: int

    def __post_init__(self) -> None:
        self.held_out: list[dict[Node, Floats]] = [{} for _ in range(self.splits.repeats)]
        self.everywhere: dict[Mean, Sequence[Floats]] = {}  # each split's fit, at every row
        self.keep_everywhere = self.plan.curved
        self.constant: list[Mean] = []
        self._nested = {inner for inputs in self.plan.inputs.values() for inner in inputs}
        self.stages = self._stages()

    def _stages(self) -> list[list[list[Mean]]]:
        """In each stage, the groups of regressions that are fitted as one task."""
        depth: dict[Mean, int] = {}
        for mean, inputs in self.plan.inputs.items():
            depth[mean] = max((depth[inner] + 1 for inner in inputs), default=0)
        deadline = dict.fromkeys(depth, np.inf)
        busy: dict[frozenset[Node], set[int]] = defaultdict(set)
        for mean, inputs in self.plan.inputs.items():
            busy[frozenset(mean.given)].add(depth[mean])
            for inner in inputs:
                deadline[inner] = min(deadline[inner], depth[mean])
        stages: dict[int, dict[Hashable, list[Mean]]] = defaultdict(lambda: defaultdict(list))
        for mean in self.plan.regressions:
            given, choice = frozenset(mean.given), self.choices[mean]
            # Waiting for a later task on the same covariates saves a task.
            stage = max(stage for stage in busy[given] if stage < deadline[mean])
            stages[stage][given, id(choice.learner), choice.columns].append(mean)
        return [list(stages[stage].values()) for stage in sorted(stages)]

    def jobs(self, stage: int) -> list[Job]:
        """The training that a stage needs. What needs none is done at once."""
        jobs = (self._job(group) for group in self.stages[stage])
        return [job for job in jobs if job is not None]

    def _job(self, group: Sequence[Mean]) -> Job | None:
        choice, size = self.choices[group[0]], self.sample.size
        if choice.learner is None:
            for mean in group:
                known = [self.choices[mean].known] * len(self.splits.train)
                self._store(mean, known, everywhere=True)
            return None
        features = self.covariates.features(group[0].given, choice.columns)
        targets, constants = {}, {}
        for mean in group:
            target = self._target(mean)
            constants[mean] = self._constants(target, averaged=not features)
            if None in constants[mean]:
                targets[mean] = _never_empty(target, constants[mean], self.splits)
            else:
                self.constant += [mean] * bool(features)
                self._store(mean, [np.full(size, c) for c in constants[mean]], everywhere=True)
        if not targets:
            return None
        design, x = self.sample.design, matrix(features, size)
        clusters = design.clusters[0] if design.clusters else None
        task = Task(x, (*targets.values(),), self.splits.train, design.weights, clusters, self.seed)

        def accept(predictor: Predictor) -> None:
            everywhere = self.keep_everywhere or not self._nested.isdisjoint(targets)
            fitted = _predict(predictor, x, self.splits, len(targets), everywhere)
            for position, mean in enumerate(targets):
                columns = [values[position] for values in fitted]
                for split, (column, value) in enumerate(zip(columns, constants[mean], strict=True)):
                    if value is not None:
                        column[:] = value
                    elif not np.isfinite(column).all():
                        raise LearnerError(
                            f"{choice.describe()} predicted NaN or infinity for "
                            f"{self.plan.labels[mean]} in fold {split + 1}. Check the learner."
                        )
                if self.kinds[mean] == "fraction":
                    columns = [np.clip(column, 0, 1) for column in columns]
                self._store(mean, columns, everywhere)

        return Job(choice.learner, task, accept)

    def _target(self, mean: Mean) -> Target:
        """A nested target comes from the same split's fits, and its means from the training rows."""
        sample = self.sample
        if mean.target.estimated:
            values = np.array(
                [self._nested_target(mean, split) for split in range(len(self.splits.train))]
            )
        else:
            values = sample.evaluator({})(mean.target)[None]
        rows, defined = sample.meets(mean.event)[None], np.isfinite(values)
        if not defined.all():
            read = self.splits.train if len(values) > 1 else True
            broken = (rows & read & ~defined).any(axis=0) & sample.may_meet(self.plan.scope(mean))
            if broken.any():
                raise undefined_error(self.plan, self.sample, mean, int(broken.sum()))
            rows = rows & defined
        values = values if rows.all() else np.where(rows, values, 0.0)
        kind = self.kinds[mean]
        if kind == "fraction" and np.abs(values - 0.5).max() > 0.5 + 1e-9:
            kind = "real"  # corrections, or a linear learner, took it past 0 or 1
        values = np.clip(values, 0, 1) if kind == "fraction" else values
        return Target(self.plan.labels[mean], values, rows, kind, self.plan.families[mean])

    def _nested_target(self, mean: Mean, split: int) -> Floats:
        train = self.splits.train[split]
        known = {inner: self.everywhere[inner][split] for inner in self.plan.inputs[mean]}
        evaluate = self.sample.evaluator(known, train)
        values = evaluate(mean.target)
        for term in self.plan.corrections.get(mean, ()):
            weights = np.abs(or_zero(evaluate(term.weight)))[train]
            # Any of the terms may be left out, and one that rests on a few rows is mostly noise.
            if weights.sum() ** 2 > FEWEST_FOR_CORRECTION * (weights @ weights):
                values = values + or_zero(evaluate(term.value))
        return values

    def _constants(self, target: Target, averaged: bool) -> list[float | None]:
        """For each split, the fit if it needs no learner: NaN if there is no row to learn from."""
        found: list[float | None] = []
        for split, train in enumerate(self.splits.train):
            rows = train & target.rows[min(split, len(target.rows) - 1)]
            values = target.values[min(split, len(target.values) - 1)]
            first = values[np.argmax(rows)]
            if not rows.any() or not np.any(rows & (values != first)):
                found.append(first if rows.any() else np.nan)
            elif averaged:
                found.append(np.average(values[rows], weights=self.sample.design.weights[rows]))
            else:
                found.append(None)
        return found

    def _store(self, mean: Mean, fitted: Sequence[Array], everywhere: bool) -> None:
        """`fitted` has each split's values at all rows, or else at its held-out rows."""
        splits = self.splits
        raw = np.empty((splits.repeats, self.sample.size))
        bounded = self.bounds.apply(mean, fitted, self.choices[mean])
        final = raw if bounded is fitted else np.empty_like(raw)
        for split, rows in enumerate(splits.held_out):
            repeat, own = split // splits.per_repeat, rows if everywhere else slice(None)
            raw[repeat, rows] = fitted[split][own]
            if final is not raw:
                final[repeat, rows] = bounded[split][own]
        self.bounds.unbounded[mean] = raw.mean(axis=0) if len(raw) > 1 else raw[0]
        for known, values in zip(self.held_out, final, strict=True):
            known[mean] = values
        if self.keep_everywhere or mean in self._nested:
            self.everywhere[mean] = bounded


def fit_together(fits: Sequence[CrossFit]) -> None:
    """Runs cross-fits in step, so that a learner gets all the tasks that are ready in one call."""
    for stage in range(max(len(fit.stages) for fit in fits)):
        jobs = [job for fit in fits if stage < len(fit.stages) for job in fit.jobs(stage)]
        while jobs:
            learner = jobs[0].learner
            own = [job for job in jobs if job.learner == learner]
            jobs = [job for job in jobs if job.learner != learner]
            for job, predictor in zip(own, learner.train([job.task for job in own]), strict=True):
                job.accept(predictor)


def undefined_error(plan: Plan, sample: Sample, mean: Mean, rows: int) -> DataError:
    names = ", ".join(map(sample.data.describe, variables_read(mean.target))) or "the regressions"
    return DataError(
        f"{plan.text(mean.target)}, inside {plan.label(mean)}, has no finite value in {rows:,} rows. "
        f"Look at {names} for a division by zero, the logarithm or root of a negative number, or a "
        "regression that has no rows or given values there."
    )


def _never_empty(target: Target, constants: Sequence[float | None], splits: Splits) -> Target:
    """A split without rows is fitted to zeros, and that fit is thrown away."""
    empty = np.array([value is not None and np.isnan(value) for value in constants])[:, None]
    if not empty.any():
        return target
    values, rows = np.where(empty, 0.0, target.values), np.where(empty, splits.train, target.rows)
    return Target(target.label, values, rows, target.kind, target.family)


def _predict(
    predictor: Predictor, x: Floats, splits: Splits, targets: int, everywhere: bool
) -> list[Floats]:
    """(targets, rows) for each split, at all rows or at its held-out rows."""
    sizes = [len(x) if everywhere else len(rows) for rows in splits.held_out]
    fitted = [np.empty((targets, size)) for size in sizes]
    step = max(CHUNK // max(x.shape[1], targets), 1)
    for start in range(0, max(sizes), step):
        part = slice(start, start + step)
        points = [x[part] if everywhere else x.take(rows[part], axis=0) for rows in splits.held_out]
        for own, values in zip(fitted, predictor(points), strict=True):
            own[:, part] = values.T
    return fitted
