"""Fitting one family in one split: a search on growing samples, a last fit, and its limits."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from jaxeif.learners import network
from jaxeif.learners.covariates import Singles
from jaxeif.learners.device import in_blocks
from jaxeif.learners.family import Family, Pairs
from jaxeif.learners.formulas import regression, ridge
from jaxeif.learners.formulas.directions import with_directions
from jaxeif.learners.formulas.kernels import Block, losses
from jaxeif.learners.formulas.regression import Regression, Sample
from jaxeif.learners.formulas.search import search, tidy
from jaxeif.learners.formulas.terms import CONSTANT, Formula
from jaxeif.learners.model import Model
from jaxeif.learners.task import Floats

FIRST_SEARCH = 4096
SEARCH_GROWTH = 26.0
LARGEST_SEARCH = 65_536
GROWING = 4
IDLE = 0.1
FINAL_GROWTH = 4
WEAK_VARIANCE = 0.01
ROUNDS = 10
TAIL = 0.15
SLACK = 1.0


class Draw(NamedTuple):
    """Pairs with their inputs and weights, on the host and on the device."""

    pairs: Pairs
    inputs: Singles
    weights: Floats
    sample: Sample


class Fitting:
    """The stages of one fit. `model` is complete after each of them."""

    def __init__(
        self, family: Family, blank: Model, first: Model | None, rng: np.random.Generator
    ) -> None:
        self.family, self.model, self.first, self.rng = family, blank, first, rng

    def fit_formula(self, slots: int) -> None:
        """Search for up to `slots` terms, then fit them with the weak terms on a larger sample."""
        layout, pairs = self.model.layout, self.family.size
        empty = Formula.empty(layout.width, max(slots, 1))
        prior = ridge.Prior.start(layout.groups(len(empty.terms)))
        fitted = regression.fit(self._draw(FIRST_SEARCH), empty, prior, 1.0, rounds=5)
        fitted, size = self._search(fitted) if slots else (fitted, LARGEST_SEARCH)
        sample = (
            self._draw(FINAL_GROWTH * size) if len(self.drawn.weights) < pairs else fitted.sample
        )
        found = tuple(term for term in fitted.formula.terms if term)
        fitted = self._with_weak_terms(fitted, sample)

        moments = fitted.loss.gram / fitted.loss.gram[CONSTANT, CONSTANT]
        coefficients = fitted.formula.coefficients.copy()
        centre = float(coefficients @ moments[CONSTANT])
        spread = float(np.sqrt(max(coefficients @ moments @ coefficients - centre**2, 0))) + 1e-3
        # Terms shrunk to next to nothing would only slow predictions down.
        idle = coefficients**2 * fitted.loss.gram.diagonal() < IDLE * fitted.posterior.dispersion
        coefficients[idle] = 0
        coefficients[CONSTANT] += centre - coefficients @ moments[CONSTANT]
        pieces = fitted.formula._replace(coefficients=coefficients).pieces()
        self.model = self.model._replace(formula=pieces, found=found, centre=centre, spread=spread)
        self.noise = 1.0 if sample.logistic else float(np.sqrt(fitted.posterior.dispersion))
        self.index = self.model.index_at(self.drawn.inputs)

    def _search(self, fitted: Regression) -> tuple[Regression, int]:
        """Search on ever larger samples. Returns the size of the last one too.

        A one-step estimate's bias is a product of two errors, each of which falls as the root of
        the rows used. So rows in proportion to the root of all there are keep it in step with the
        interval, provided that the formula has settled. While it still grows, so does the sample.
        """
        fitted, menu = with_directions(fitted, self.model.layout.menu())
        fitted, size, growing = search(fitted, menu), FIRST_SEARCH, False
        enough = FIRST_SEARCH * round(SEARCH_GROWTH * np.sqrt(self.family.size) / FIRST_SEARCH)
        while size < min(self.family.size, max(enough, growing * LARGEST_SEARCH)):
            size = enough if size < enough <= 4 * size else 3 * size
            before, posterior = len(fitted.found), fitted.posterior
            fitted = regression.fit(
                self._draw(size), fitted.formula, posterior.prior, posterior.dispersion, rounds=3
            )
            fitted = search(tidy(fitted), menu)
            growing = len(fitted.found) >= min(before + GROWING, len(fitted.formula.terms) - 2)
        return fitted, size

    def lesson(
        self, start: Callable[[int, np.random.Generator], network.Parameters]
    ) -> network.Lesson:
        """What the net should learn, with parameters from `start(inputs, rng)`."""
        pairs, inputs, weights, sample = self.drawn
        return network.Lesson(
            label=self.family.label,
            inputs=np.ascontiguousarray(self.model.net_inputs(inputs, self.index).T),
            columns=np.stack(
                [pairs.values, weights, pairs.offsets + self.index], axis=1, dtype="f"
            ),
            units=self.family.units(pairs),
            logistic=sample.logistic,
            spread=self.noise,
            start=start(len(inputs), self.rng),
            rng=self.rng,
        )

    def add_net(self, architecture: network.Network, parameters: network.Parameters) -> None:
        """Put a trained net on top of the formula."""
        self.model = self.model._replace(net=(architecture, parameters, self.noise))
        self.index = self.model.index_at(self.drawn.inputs)

    def limit_tails(self) -> None:
        """Cap the log odds where the data cannot tell the cap from the fit.

        A probability that is too extreme costs far more, once divided by, than one too moderate.
        """
        order = np.argsort(self.index)
        count = max(1, int(TAIL * len(order)))
        limits = self._cap(order[:count], np.maximum), self._cap(order[::-1][:count], np.minimum)
        self.model = self.model._replace(limits=limits)

    def _cap(self, tail: np.ndarray, inwards: np.ufunc) -> float:
        pairs, index = self.drawn.pairs, self.index[tail]
        caps = index[np.geomspace(1, len(tail), 16).astype(int) - 1]
        capped = inwards(index, caps[:, None]) + pairs.offsets[tail]
        totals = losses(capped, pairs.values[tail], True, np) @ self.drawn.weights[tail]
        return float(caps[totals <= totals.min() + SLACK][-1])

    def _with_weak_terms(self, fitted: Regression, sample: Sample) -> Regression:
        weak = self.model.layout.weak_terms(list(self.first.found) if self.first else [])
        formula, prior = fitted.formula, fitted.posterior.prior
        # Start wide again: on a larger sample, a column that was shrunk away may deserve better.
        variances = np.maximum(prior.variances, ridge.START_VARIANCE)
        prior = ridge.Prior.start(prior.groups)._replace(variances=variances)
        prior = prior.extended([group for _, group in weak], formula.room, WEAK_VARIANCE)
        formula = formula.extended([term for term, _ in weak])
        return regression.fit(sample, formula, prior, fitted.posterior.dispersion, rounds=ROUNDS)

    def _draw(self, size: int) -> Sample:
        family, layout = self.family, self.model.layout
        pairs = family.draw(size, self.rng)
        covariates = layout.scaling.standardise(family.task.x.take(pairs.rows, axis=0))
        guide = self.first.guide(covariates) if self.first else 0.0
        inputs = layout.inputs(covariates, layout.codes[:, pairs.targets], guide)
        weights = family.weights(pairs, inputs)
        fields = (
            in_blocks(each, self.model.block)
            for each in (inputs, pairs.values, weights, pairs.offsets)
        )
        logistic = np.bool_(family.scale.logistic)
        blocks = jax.device_put([Block(*each, logistic) for each in zip(*fields, strict=True)])
        sample = Sample(blocks, weights.sum(), family.scale.logistic, family.binary)
        self.drawn = Draw(pairs, inputs, weights, sample)
        return sample


@cache
def rehearse(width: int, rows: int, slots: int) -> None:
    """Compile the last fit and the predictions ahead of their first use."""
    formula, zeros = Formula.empty(width, slots), np.zeros(rows, "f")
    block = Block(np.zeros((width, rows), "f"), zeros, zeros, zeros, np.False_)
    regression.linearise([jax.device_put(block)], formula.extended([]))
    regression.evaluate(formula.pieces(), block.inputs)
