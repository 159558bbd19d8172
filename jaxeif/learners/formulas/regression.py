"""A formula fitted to a sample: the state that the search moves from and to."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxeif.learners.covariates import Singles
from jaxeif.learners.formulas import kernels, ridge
from jaxeif.learners.formulas.kernels import Block, Linearised
from jaxeif.learners.formulas.ridge import Group, Prior
from jaxeif.learners.formulas.terms import Formula, Packed, Term
from jaxeif.learners.task import Floats
from jaxeif.learners.workers import stop_if_abandoned

MAX_NEWTON_STEPS = 12
TOLERANCE = 0.005  # mean squared change of the log odds below which a Newton step is the last


class Sample(NamedTuple):
    """Blocks of rows on the device."""

    blocks: Sequence[Block]
    size: float  # the sum of the weights, which is the effective number of rows
    logistic: bool
    binary: bool


class Regression(NamedTuple):
    """`formula` holds the solution; `problems` and `loss` are linearised a short step from it."""

    sample: Sample
    formula: Formula
    posterior: ridge.Posterior
    problems: Sequence[Linearised]
    loss: ridge.Quadratic

    @property
    def groups(self) -> ridge.Groups:
        """The group of each column."""
        return self.posterior.prior.groups

    @property
    def step(self) -> Floats:
        """From where the loss was linearised to the solution."""
        return self.formula.coefficients - self.loss.anchor

    @property
    def strengths(self) -> Floats:
        """Each column's squared t statistic."""
        variances = self.posterior.dispersion * self.posterior.inverse.diagonal()
        return self.formula.coefficients**2 / (variances + 1e-300)

    @property
    def noise_mixture(self) -> tuple[float, float]:
        """How much of a row's curvature and of its squared residual make its variance in a test.

        With both, neither an outlier nor an empty cell looks significant. The residual counts
        less where little is unexplained: a large one is then a missed feature more than noise.
        """
        dispersion = self.posterior.dispersion
        observed = min(max(dispersion**0.5 / 2, 0.1), 0.4)
        return (1 - observed) * dispersion, observed

    @property
    def found(self) -> list[int]:
        """The columns that the search has filled, strongest first."""
        columns = np.flatnonzero(self.groups == Group.FOUND)
        return [int(column) for column in columns[np.argsort(-self.strengths[columns])]]

    def gain_over(self, other: "Regression") -> float:
        """By how much it fits the same sample better, on the scale of a squared t statistic."""
        theirs, ours = (each.loss.at(each.formula.coefficients) for each in (other, self))
        return 2 * (theirs - ours) / self.posterior.dispersion

    def sums(self, kernel: Callable[..., list[Array]], *arguments: Any) -> list[Floats]:
        """What `kernel` returns, summed over the blocks."""
        singles = [np.asarray(argument, np.float32) for argument in arguments]
        return _total([kernel(problem, *singles) for problem in self.problems])

    def refitted(self, formula: Formula) -> "Regression":
        """Linearised afresh, at a formula with the same columns in use."""
        return fit(self.sample, formula, self.posterior.prior, self.posterior.dispersion)

    def with_terms(self, terms: dict[int, Term], steps: int = MAX_NEWTON_STEPS) -> "Regression":
        """Refitted with new terms in some columns. An empty term frees its column."""
        prior = self.posterior.prior
        for column, term in terms.items():
            prior = prior.assign(column, Group.FOUND if term else Group.UNUSED)
        coefficients = self.formula.coefficients * (prior.groups != Group.UNUSED)
        formula = self.formula.with_terms(terms)._replace(coefficients=coefficients)
        return fit(self.sample, formula, prior, self.posterior.dispersion, steps=steps)


def fit(
    sample: Sample,
    formula: Formula,
    prior: Prior,
    dispersion: float,
    rounds: int = 1,
    steps: int = MAX_NEWTON_STEPS,
) -> Regression:
    """Newton's method from the coefficients of `formula`, with `rounds` updates of the prior."""
    problems, loss = linearise(sample.blocks, formula)
    while True:
        posterior = ridge.solve(
            loss, prior, dispersion, None if sample.binary else sample.size, rounds
        )
        formula = formula._replace(coefficients=posterior.coefficients)
        regression = Regression(sample, formula, posterior, problems, loss)
        step, steps = regression.step, steps - 1
        if not (
            sample.logistic and steps and step @ loss.gram @ step > TOLERANCE * loss.gram[0, 0]
        ):
            return regression
        problems, loss = _descend(regression)
        prior, dispersion, rounds = posterior.prior, posterior.dispersion, min(rounds, 3)


def linearise(
    blocks: Sequence[Block], formula: Formula
) -> tuple[list[Linearised], ridge.Quadratic]:
    """The loss around `formula`, block by block and in total."""
    packed = formula.packed()
    problems, sums = zip(*[kernels.linearise(packed, block) for block in blocks], strict=True)
    gram, score, (loss, squares) = _total(sums)
    return list(problems), ridge.Quadratic(formula.coefficients, gram, score, loss, squares)


def evaluate(pieces: Sequence[Packed], inputs: Singles | Array) -> Singles:
    """A formula's index at one block of inputs."""
    values = [kernels.evaluate(piece, inputs) for piece in pieces]
    return np.asarray(np.sum(values, axis=0))


def _descend(regression: Regression) -> tuple[list[Linearised], ridge.Quadratic]:
    """Linearise at the solution, or on the way to it if the full step overshoots."""
    start, penalties = regression.loss, regression.posterior.penalties
    for length in (1, 0.3, 0.1, 0.01):
        formula = regression.formula._replace(coefficients=start.anchor + length * regression.step)
        problems, loss = linearise(regression.sample.blocks, formula)
        if loss.loss + 0.5 * penalties @ (loss.anchor**2 - start.anchor**2) <= start.loss:
            break
    return problems, loss


def _total(results: Sequence[Sequence[Array]]) -> list[Floats]:
    stop_if_abandoned()
    sums = [np.asarray(array).astype(np.float64) for array in results[0]]
    for other in results[1:]:
        for running, array in zip(sums, other, strict=True):
            running += np.asarray(array)
    return sums
