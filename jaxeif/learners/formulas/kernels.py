"""Every pass over the rows that fitting a formula needs, as compiled functions of one block.

They return small sums, from which the host decides what to do next. Keeping those decisions out
of the compiled code keeps compilation short, and the same for any number of rows.
"""

from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxeif.learners.formulas.terms import MAX_GATES


class Block(NamedTuple):
    """Rows of a regression, padded with zero weights."""

    inputs: Any  # (inputs, rows)
    values: Any
    weights: Any
    offsets: Any
    logistic: Any


class Linearised(NamedTuple):
    """A block as the weighted least-squares problem that stands for its loss around a formula."""

    columns: Array  # (columns, rows)
    weighted: Array  # the columns times the curvatures, so row 0 is the curvatures
    residuals: Array  # times the weights


def means(index: Array, logistic: Any) -> Array:
    """The inverse link."""
    return jnp.where(logistic, jax.nn.sigmoid(index), index)


def losses(index: Any, values: Any, logistic: Any, xp: ModuleType = jnp) -> Any:
    """Each row's loss, whose minimiser is the conditional mean under either link."""
    softplus = xp.maximum(index, 0) + xp.log1p(xp.exp(-abs(index)))
    return xp.where(logistic, softplus - values * index, 0.5 * (values - index) ** 2)


@jax.jit
def evaluate(formula: tuple[Array, Array, Array], inputs: Array) -> Array:
    """The formula's index at each row."""
    return formula[2] @ _columns(*formula[:2], inputs)


@jax.jit
def linearise(formula: tuple[Array, Array, Array], block: Block) -> tuple[Linearised, list[Array]]:
    """The problem, with its Gram matrix, its score, and the sums of loss and of squared error."""
    columns = _columns(*formula[:2], block.inputs)
    index = block.offsets + formula[2] @ columns
    fitted = means(index, block.logistic)
    curvatures = block.weights * jnp.where(block.logistic, fitted * (1 - fitted) + 1e-6, 1)
    errors = block.values - fitted
    problem = Linearised(columns, columns * curvatures, block.weights * errors)
    totals = jnp.stack([losses(index, block.values, block.logistic), errors**2]) @ block.weights
    return problem, [_cross(problem.weighted, columns), columns @ problem.residuals, totals]


@jax.jit
def moments(formula: tuple[Array, Array, Array], block: Block) -> list[Array]:
    """The sums of `linearise` alone, which leave nothing in memory."""
    sums: list[Array] = linearise(formula, block)[1]
    return sums


@jax.jit
def screen(
    problem: Linearised,
    step: Array,
    mixture: Array,
    parents: Array,
    centres: Array,
    knots: Array,
) -> list[Array]:
    """Scores and their variances: centred parents times inputs, and times steps at the knots."""
    residuals = problem.residuals - step @ problem.weighted
    values = _rows(problem.columns, parents) - centres[:, None]
    both = jnp.concatenate([values * residuals, values**2 * _noise(problem, residuals, mixture)])
    inputs = problem.columns[: len(knots)]
    above = (inputs[:, None] > knots[..., None]).astype(inputs.dtype).reshape(-1, inputs.shape[1])
    return [_cross(both, inputs), _cross(both, inputs**2), _cross(both, above)]


@jax.jit
def try_gates(problem: Linearised, parent: Array, gates: Array) -> list[Array]:
    """For gates on one input, alone and times a parent: overlaps, scores and sums of squares."""
    factor = _products(parent, problem.columns)[0]
    alone = _gate(gates, _rows(problem.columns, gates[:1, 0]))
    candidates = (alone * jnp.stack([jnp.ones_like(factor), factor])[:, None]).reshape(
        -1, len(factor)
    )
    powers = problem.weighted[0] * jnp.stack([jnp.ones_like(factor), factor, factor**2])
    return [
        _cross(candidates, problem.weighted),
        candidates @ problem.residuals,
        _cross(powers, alone**2),
    ]


@jax.jit
def score_variance(problem: Linearised, step: Array, mixture: Array) -> list[Array]:
    """The variance of the score in the direction of `step`."""
    return [(step @ problem.columns) ** 2 @ _noise(problem, problem.residuals, mixture)]


def _noise(problem: Linearised, residuals: Array, mixture: Array) -> Array:
    return mixture[0] * problem.weighted[0] + mixture[1] * residuals**2


def _columns(directions: Array, table: Array, inputs: Array) -> Array:
    inputs = jnp.concatenate([inputs, directions @ inputs])
    return jnp.concatenate([inputs, _products(table, inputs)])


def _products(table: Array, inputs: Array) -> Array:
    product = _gate(table[:, 0], _rows(inputs, table[:, 0, 0]))
    for place in range(1, MAX_GATES):
        product *= _gate(table[:, place], _rows(inputs, table[:, place, 0]))
    return product


def _gate(gates: Array, x: Array) -> Array:
    knot, sharpness, sloped = gates[:, 1:2], gates[:, 2:3], gates[:, 3:4]
    return (1 + jnp.tanh(sharpness * (x - knot))) * (sloped * (x - knot) + (1 - sloped))


def _rows(matrix: Array, index: Array) -> Array:
    return matrix.at[index.astype(jnp.uint32)].get(mode="promise_in_bounds")


def _cross(left: Array, right: Array) -> Array:
    return jnp.inner(left, right, precision="highest")
