"""The neural net that learns what a formula left, and its training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.tree_util import register_static

from jaxeif.learners.covariates import Singles
from jaxeif.learners.device import in_blocks
from jaxeif.learners.formulas.kernels import losses, means
from jaxeif.learners.rows import Indices
from jaxeif.learners.task import Floats, LearnerError
from jaxeif.learners.workers import stop_if_abandoned

Parameters = Any

BATCH = 128
ROUND = 64  # steps between looks at the validation loss
AVERAGING = 0.03
VALIDATION_SHARE = 0.2
SIGNIFICANCE = 2.0  # standard errors by which a net must beat its offsets
POINTS = 1024  # per call of the net outside training


@register_static
@dataclass(frozen=True)
class Network:
    """What is fixed when the training loop is compiled."""

    apply: Callable[[Parameters, Array], Array]
    optimizer: optax.GradientTransformation


class Lesson(NamedTuple):
    """What one net learns from. Its output, times `spread`, is added to the offsets."""

    label: str
    inputs: Singles  # (rows, inputs)
    columns: Singles  # (rows, 3): values, weights, offsets
    units: Indices  # rows of one unit stay on one side of the validation split
    logistic: bool
    spread: float
    start: Parameters
    rng: np.random.Generator


def perceptron_start(width: int, depth: int, inputs: int, rng: np.random.Generator) -> Parameters:
    """Drawn by NumPy, which compiles nothing. The output starts at zero."""
    sizes = [inputs] + [width] * depth
    layers = [
        (rng.normal(0, 0.5 / np.sqrt(before), (before, after)).astype("f"), np.zeros(after, "f"))
        for before, after in pairwise(sizes)
    ]
    return layers, np.zeros(sizes[-1], "f")


def perceptron(parameters: Parameters, x: Array) -> Array:
    """(rows,) from (rows, inputs)."""
    layers, output = parameters
    for weights, bias in layers:
        half = (x @ weights + bias) / 2
        x = half * (1 + jax.lax.tanh(half))  # SiLU, in the form that compiles and runs quickest
    return x @ output


def rehearse(network: Network, start: Parameters, inputs: int) -> None:
    """Compile the training loop ahead of its first use."""
    x, columns = np.zeros((ROUND, BATCH, inputs), "f"), np.zeros((ROUND, BATCH, 3), "f")
    batches = Batches(x, columns, np.False_, np.float32(1))
    advance(network, begin(network, start), batches, np.int32(0))
    outputs(network, start, x[0].T)


def outputs(network: Network, parameters: Parameters, inputs: Singles) -> Singles:
    """The net at (inputs, points)."""
    blocks = [_forward(network, parameters, block) for block in in_blocks(inputs, POINTS)]
    return np.concatenate(blocks)[: inputs.shape[1]]


def train(network: Network, lessons: Sequence[Lesson], steps: int) -> list[Parameters | None]:
    """Each net at its best validation loss, or None where it did not clearly beat its offsets.

    Several lessons train in step, under one `vmap`.
    """
    pupils = [_Pupil(network, lesson) for lesson in lessons]
    stacked = len(pupils) > 1
    first, onward = (_begin_all, _advance_all) if stacked else (begin, advance)

    def gather(trees: list[Any]) -> Any:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees) if stacked else trees[0]

    state = first(network, gather([lesson.start for lesson in lessons]))
    for done in range(0, steps, ROUND):
        if not any(pupil.learning for pupil in pupils):
            break
        stop_if_abandoned()
        batches = gather([pupil.batches() for pupil in pupils])
        state = onward(network, state, batches, np.int32(min(ROUND, steps - done)))
        averages = jax.device_get(state.average)
        for place, pupil in enumerate(pupils):
            if pupil.learning:
                pupil.examine(_member(averages, place) if stacked else averages)
    return [pupil.best for pupil in pupils]


class State(NamedTuple):
    """What the training loop carries."""

    parameters: Parameters
    average: Parameters  # of recent parameters, which takes out most of the optimiser's noise
    optimizer: optax.OptState


class Batches(NamedTuple):
    """The data for one round of steps, laid out as in a lesson."""

    inputs: Singles  # (steps, rows, inputs)
    columns: Singles
    logistic: np.bool_
    spread: np.float32


class _Pupil:
    """The host's side of training one net: drawing its batches and judging its progress."""

    def __init__(self, network: Network, lesson: Lesson) -> None:
        self.network, self.lesson = network, lesson
        share = min(VALIDATION_SHARE, 16 / np.sqrt(len(lesson.units)))
        # Multiples of the golden ratio spread evenly, so even a few units give the right share.
        aside = (lesson.units * 0.6180339887498949 + lesson.rng.random()) % 1 < share
        self.learning = bool(aside.any() and not aside.all())
        self.training = np.flatnonzero(~aside | (not self.learning))
        validation = np.flatnonzero(aside)
        self.inputs, self.columns = lesson.inputs[validation].T, lesson.columns[validation].T
        self.units = np.unique(lesson.units[validation], return_inverse=True)[1]
        self.baseline = self._losses(0.0)
        self.mean_weight = lesson.columns[:, 1].mean()
        self.patience = 1 + len(self.training) // (2 * ROUND * BATCH)
        self.best: Parameters | None = None
        self.gain, self.rounds, self.best_round = 0.0, 0, 0

    def batches(self) -> Batches:
        lesson = self.lesson
        rows = self.training[lesson.rng.integers(len(self.training), size=(ROUND, BATCH))]
        columns = lesson.columns.take(rows, axis=0)
        columns[..., 1] /= self.mean_weight
        inputs = lesson.inputs.take(rows, axis=0)
        return Batches(inputs, columns, np.bool_(lesson.logistic), np.float32(lesson.spread))

    def examine(self, parameters: Parameters) -> None:
        correction = self.lesson.spread * outputs(self.network, parameters, self.inputs)
        if not np.isfinite(correction).all():
            raise LearnerError(
                f"The loss of {self.lesson.label} is not finite. Lower the learning rate of "
                "Net(optimizer=...), or check the functions given as `init` and `apply`."
            )
        gains = np.bincount(self.units, self.baseline - self._losses(correction))
        self.rounds += 1
        if gains.sum() > self.gain:
            self.gain, self.best_round = gains.sum(), self.rounds
            if self.gain > SIGNIFICANCE * np.linalg.norm(gains) or self.best is not None:
                self.best = parameters
        self.learning = self.rounds <= 1.3 * self.best_round + self.patience

    def _losses(self, correction: Singles | float) -> Floats:
        values, weights, offsets = self.columns
        return np.asarray(weights * losses(offsets + correction, values, self.lesson.logistic, np))


def _member(stacked: Parameters, place: int) -> Parameters:
    return jax.tree.map(lambda leaf: leaf[place], stacked)


@jax.jit
def _forward(network: Network, parameters: Parameters, inputs: Any) -> Array:
    return network.apply(parameters, inputs.T).reshape(inputs.shape[1])


@jax.jit
def begin(network: Network, parameters: Parameters) -> State:
    """The state before the first step."""
    return State(parameters, parameters, network.optimizer.init(parameters))


@jax.jit
def advance(network: Network, state: State, batches: Batches, steps: Any) -> State:
    """Up to a round of optimiser steps, as one compiled loop that serves any number of rows."""

    def step(number: Array, state: State) -> State:
        x, (values, weights, offsets) = batches.inputs[number], batches.columns[number].T
        output, pullback = jax.vjp(
            lambda each: network.apply(each, x).reshape(BATCH), state.parameters
        )
        # Under either link, the loss's derivative in the index is the error of the mean.
        errors = means(offsets + batches.spread * output, batches.logistic) - values
        (gradient,) = pullback(weights * errors / (BATCH * batches.spread))
        updates, optimizer = network.optimizer.update(gradient, state.optimizer, state.parameters)
        parameters = optax.apply_updates(state.parameters, updates)
        return State(
            parameters, optax.incremental_update(parameters, state.average, AVERAGING), optimizer
        )

    result: State = jax.lax.fori_loop(0, steps, step, state)
    return result


_begin_all = jax.jit(jax.vmap(begin))
_advance_all = jax.jit(jax.vmap(advance, in_axes=(None, 0, 0, None)))
