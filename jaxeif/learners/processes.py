"""Shares the splits of each task between the processes of a `jax.distributed` run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxeif.learners.task import Floats, Learner, LearnerError, Predictor, Task


def train_shared(learner: Learner, tasks: Sequence[Task]) -> Sequence[Predictor]:
    """Every process makes the same call, fits its own share, and gets every split's predictions."""
    if jax.process_count() == 1:
        return learner.train(tasks)
    marks = [
        [*task.train.shape, task.seed, task.x.sum(), task.targets[0].values.sum()] for task in tasks
    ]
    everyone = multihost_utils.process_allgather(np.sum(marks, axis=0))
    if not np.allclose(everyone, everyone[0], rtol=1e-6):
        raise LearnerError(
            "The processes of this jax.distributed run have different data or seeds. Each must make "
            "the same call on the whole of the data."
        )
    predictors = learner.train([_own_part(task) for task in tasks])
    return [partial(_gathered, predictor) for predictor in predictors]


def _own_splits(splits: int) -> list[int]:
    """A block for each process. All are as long, so the last may repeat some splits."""
    share = -(-splits // jax.process_count())
    return [(jax.process_index() * share + offset) % splits for offset in range(share)]


def _own_part(task: Task) -> Task:
    own = _own_splits(len(task.train))
    targets = tuple(
        replace(
            target,
            values=target.values[own] if len(target.values) > 1 else target.values,
            rows=target.rows[own] if len(target.rows) > 1 else target.rows,
        )
        for target in task.targets
    )
    return replace(task, targets=targets, train=task.train[own])


def _gathered(predictor: Predictor, points: Sequence[Floats]) -> list[Floats]:
    longest = max(map(len, points))
    own = predictor([points[split] for split in _own_splits(len(points))])
    padded = np.array([np.pad(values, ((0, longest - len(values)), (0, 0))) for values in own])
    everyone = multihost_utils.process_allgather(padded, tiled=True)
    return [np.array(values[: len(x)]) for values, x in zip(everyone, points, strict=False)]
