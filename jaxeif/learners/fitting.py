"""Fitting one family in one split: a search on growing samples, a last fit, and its limits."""

from collections.abc import Callable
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
from jaxeif.learners.formulas.terms import CONSTANT, DIRECTIONS, Formula
from jaxeif.learners.model import Model
from jaxeif.learners.task import Floats

FIRST_SEARCH = 4096
SEARCH_GROWTH = 56.0
FINAL_GROWTH = 3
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
        layout = self.model.layout
        groups = layout.groups(max(slots, 1))
        empty = Formula(
            np.zeros((DIRECTIONS, layout.width)), ((),) * max(slots, 1), np.zeros(len(groups))
        )
        *searches, last = _sample_sizes(self.family.size)
        fitted = regression.fit(
            self._draw(searches[0]), empty, ridge.Prior.start(groups), 1.0, rounds=5
        )
        if slots:
            fitted, menu = with_directions(fitted, layout.menu())
            fitted = search(fitted, menu)
            for size in searches[1:]:
                posterior = fitted.posterior
                fitted = regression.fit(
                    self._draw(size),
                    fitted.formula,
                    posterior.prior,
                    posterior.dispersion,
                    rounds=3,
                )
                fitted = search(tidy(fitted), menu)
        found = tuple(term for term in fitted.formula.terms if term)
        fitted = self._with_weak_terms(
            fitted, self._draw(last) if last > searches[-1] or not slots else fitted.sample
        )
        coefficients, moments = (
            fitted.formula.coefficients,
            fitted.loss.gram / fitted.loss.gram[0, 0],
        )
        centre = float(coefficients @ moments[CONSTANT])
        spread = float(np.sqrt(max(coefficients @ moments @ coefficients - centre**2, 0))) + 1e-3
        self.model = self.model._replace(
            formula=fitted.formula.packed(), found=found, centre=centre, spread=spread
        )
        self.noise = 1.0 if fitted.sample.logistic else float(np.sqrt(fitted.posterior.dispersion))
        self.index = self.model.index(self.drawn.inputs)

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
        self.index = self.model.index(self.drawn.inputs)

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


def _sample_sizes(pairs: int) -> list[int]:
    """Sizes for the searches, and then for the last fit.

    A one-step estimate's bias is a product of two errors, each of which falls as the root of the
    rows used. So rows in proportion to the root of all there are keep it in step with the interval.
    """
    largest = FIRST_SEARCH * max(1, round(SEARCH_GROWTH * np.sqrt(pairs) / FIRST_SEARCH))
    sizes = [FIRST_SEARCH]
    while sizes[-1] < min(largest, pairs):
        sizes.append(min(4 * sizes[-1], largest))
    return [min(size, pairs) for size in (*sizes, FINAL_GROWTH * largest)]
