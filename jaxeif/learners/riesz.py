"""Learns Riesz representers directly, by the loss that each one minimises.

For weights `inside` and coefficients b, the representer a minimises
sum(inside * a(x)^2 - 2 sum_j b_j a(x_j)). Where no b is negative it is positive, and is fitted as
a = exp(h) by the matching loss sum(inside * exp(h(x)) - sum_j b_j h(x_j)).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxeif.learners import riesz_net
from jaxeif.learners.glm import GLM
from jaxeif.learners.net import Net
from jaxeif.learners.riesz_series import Basis, Problem, fit_series
from jaxeif.learners.task import Floats, Learner, LearnerError, Target, Task
from jaxeif.learners.workers import run_jobs

Point = Mapping[int, Floats]  # new values for some columns of x


class Goal(NamedTuple):
    label: str
    inside: Floats  # (rows,)
    points: Sequence[Point]
    coefficients: Floats  # (splits or 1, points, rows)

    @property
    def positive(self) -> bool:
        return bool(self.coefficients.min() >= 0)


class RieszTask(NamedTuple):
    base: Task  # its targets are not used
    goals: Sequence[Goal]


@dataclass(frozen=True)
class Riesz:
    """Fits representers in the manner of `learner`, and gives each one's (splits, rows) values."""

    learner: Learner

    def train(self, tasks: Sequence[RieszTask]) -> list[list[Floats]]:
        if isinstance(self.learner, Net | GLM):
            return [self._direct(task) for task in tasks]
        return [[self._classified(task.base, goal) for goal in task.goals] for task in tasks]

    def _direct(self, task: RieszTask) -> list[Floats]:
        base, learner = task.base, self.learner
        moved = sorted({column for goal in task.goals for point in goal.points for column in point})
        used = np.any([goal.inside > 0 for goal in task.goals], axis=0) & (base.weights > 0)
        flexible = isinstance(learner, Net)
        centres = self._centres(base, moved, used) if flexible else [None] * len(base.train)
        units = np.arange(len(used)) if base.clusters is None else base.clusters

        def fit(job: tuple[Goal, int]) -> Floats:
            goal, split = job
            basis = Basis(
                base.x, moved, centres[split], base.train[split] & used, flexible, goal.positive
            )
            weights = base.weights * base.train[split]
            b = goal.coefficients[split % len(goal.coefficients)]
            rng = np.random.default_rng([base.seed, split])
            aside = rng.random(units.max() + 1)[units]
            problem = Problem(
                basis, goal.points, goal.inside * weights, b * weights, aside, goal.positive
            )
            index = fit_series(problem)
            if isinstance(learner, Net) and learner.steps:
                index = riesz_net.refine(learner, problem, index, rng)
            if not np.isfinite(index).all():
                raise LearnerError(f"The loss of {goal.label} is not finite in fold {split + 1}.")
            # A held-out row gets no more weight than any that the fit has seen.
            seen = index[problem.inside > 0]
            index = np.clip(index, seen.min(), seen.max())
            if not goal.positive:
                return index
            # The same rate as the bound on a probability: beyond it, a weight is mostly noise.
            size, average = np.count_nonzero(weights), problem.b.sum() / problem.inside.sum()
            return np.minimum(np.exp(index), average * max(np.sqrt(size) * np.log(size) / 5, 10))

        splits = range(len(base.train))
        fits = run_jobs(
            fit, [(goal, split) for goal in task.goals for split in splits], "Weighting"
        )
        return list(np.reshape(fits, (len(task.goals), len(splits), -1)))

    def _centres(self, base: Task, moved: Sequence[int], used: Floats) -> Sequence[Floats | None]:
        """Each moved column's mean given the others: a ratio depends most on the residual from it."""
        others = np.delete(base.x, moved, axis=1)
        if not moved or not others.shape[1]:
            return [None] * len(base.train)
        targets = tuple(
            Target(
                "the treatment", (base.x[:, column] * used)[None], used[None] > 0, "real", column
            )
            for column in moved
        )
        (predictor,) = self.learner.train([replace(base, x=others, targets=targets)])
        return predictor([others] * len(base.train))

    def _classified(self, base: Task, goal: Goal) -> Floats:
        """The odds that a point is a moved one rather than an observed one are the density ratio."""
        if not goal.positive or len(goal.coefficients) > 1:
            raise LearnerError(
                f"{goal.label} is not a plain ratio of densities, so an outside learner cannot fit "
                f"it. Pass learner={{{goal.label!r}: Net(), 'default': ...}}."
            )
        copies = 1 + len(goal.points)
        x = np.tile(base.x, (copies, 1, 1))
        for copy, point in zip(x[1:], goal.points, strict=True):
            for column, values in point.items():
                copy[:, column] = values
        weights = (np.vstack([goal.inside, goal.coefficients[0]]) * base.weights).ravel()
        is_moved = (np.arange(len(weights)) >= len(base.x))[None]
        target = Target(goal.label, is_moved.astype(float), weights[None] > 0, "binary", 0)
        units = np.arange(len(base.x)) if base.clusters is None else base.clusters
        stacked = Task(
            np.vstack(list(x)),
            (target,),
            np.tile(base.train, copies),
            weights,
            np.tile(units, copies),
            base.seed,
        )
        (predictor,) = self.learner.train([stacked])
        chance = np.array(predictor([base.x] * len(base.train)))[..., 0]
        chance = np.clip(chance, 0, 1 - 1 / np.sqrt(len(base.x)))
        return chance / (1 - chance)
