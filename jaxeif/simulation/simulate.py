"""`simulate`: a Monte Carlo study of the estimators."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, get_args

import jax
import numpy as np
from tqdm import tqdm

from jaxeif.errors import DataError, ReliabilityWarning, listing, suggestion
from jaxeif.estimation.analysis import Analysis, Method, Options, prepare
from jaxeif.estimation.conclusion import conclude
from jaxeif.estimation.fitting.crossfit import fit_together
from jaxeif.exact.discrete import Discrete
from jaxeif.graph.nodes import Array
from jaxeif.language.distribution import Estimand
from jaxeif.learners.task import LearnerError
from jaxeif.learners.workers import PROGRESS_DELAY
from jaxeif.simulation.sources import DiscreteSource, Draw, Sampler, SamplerSource, given_truth
from jaxeif.simulation.study import Outcome, Study, tabulate
from jaxeif.symbolic.formula import trace_derivable

BATCH_ROWS = 25_000  # of all the replicates that a learner is given in one call
FIRST_FAILURES = 10  # if so many fail before one succeeds, the fault is not chance


def simulate(
    psi: Estimand,
    sampler: Sampler | Discrete,
    *,
    rows: int = 1000,
    replicates: int = 200,
    truth: Any = None,
    methods: Sequence[Method] = ("plug-in", "one-step", "tmle"),
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> Study:
    """Estimates an estimand on many simulated data sets, and reports bias, spread and coverage.

    Args:
        psi: The estimand.
        sampler: A `Discrete` to draw rows from, or a function `sampler(rng, rows)` that returns a
            table, given a NumPy generator. A `Discrete` also gives the four terms of the error.
        rows: The size of each data set.
        replicates: The number of data sets.
        truth: The estimand's value, in the form that it returns. By default it is `psi(P)` for a
            `Discrete`; for a function it is estimated from one far larger sample.
        methods: The estimators to compare. They share their fits wherever `estimate`'s would agree.
        level: The level of the intervals.
        seed: Fixes the data, the folds and the learners.
        **options: As for `estimate`: `columns`, `learner`, `folds` and so on.
    """
    methods = list(dict.fromkeys(np.ravel(methods).tolist()))
    settings = _settings(rows, replicates, methods, level, seed, options)
    with jax.enable_x64(True):
        layout = trace_derivable(psi).layout
    source: DiscreteSource | SamplerSource
    if isinstance(sampler, Discrete):
        source = DiscreteSource(psi, sampler, rows, settings)
    elif callable(sampler):
        source = SamplerSource(psi, sampler, rows, settings)
    else:
        raise DataError(
            "`sampler` must be a Discrete, or a function of (rng, rows) that returns a table. To "
            "resample a table, pass Discrete.from_frame(frame)."
        )
    for_truth, *generators = np.random.default_rng(seed).spawn(1 + replicates)
    with jax.enable_x64(True):
        known = source.truth(for_truth, None if truth is None else given_truth(truth, layout))
        runs = _Runner(psi, source, methods, level).run(generators)
    failures = {run.number: run.failure for run in runs if run.failure}
    notes = [known.note] if known.note else []
    if failures:
        notes.append(
            f"{len(failures)} of {replicates} replicates could not be estimated and are left out, "
            f"which may flatter the rest. The first: {next(iter(failures.values()))}"
        )
        warnings.warn(notes[-1], ReliabilityWarning, stacklevel=2)
    done = [run for run in runs if not run.failure]
    outcomes = {run.number: {method: run.outcomes[method] for method in methods} for run in done}
    terms = {run.number: run.terms for run in done if run.terms is not None}
    return tabulate(layout, known, outcomes, terms, rows, level, notes)


def _settings(
    rows: int, replicates: int, methods: Sequence[Method], level: float, seed: int, options: Any
) -> Options:
    for name, value in (("rows", rows), ("replicates", replicates)):
        if not isinstance(value, Integral) or value < 2:
            raise DataError(f"`{name}` must be a whole number from 2 up, not {value!r}.")
    if not 0 < level < 1:
        raise DataError(f"`level` is a probability, such as 0.95, not {level!r}.")
    if not methods:
        raise DataError(f"`methods` is empty. The choices are {listing(get_args(Method))}.")
    for method in methods:
        if method not in get_args(Method):
            raise DataError(f"`methods` has {method!r}. {suggestion(method, get_args(Method))}")
    known = [item.name for item in fields(Options) if item.name != "method"]
    for name in (name for name in options if name not in known):
        choices = ["rows", "replicates", "truth", "methods", "level", *known]
        raise DataError(f"`simulate` has no argument {name!r}. {suggestion(name, choices)}")
    return Options(**options, seed=seed)


@dataclass
class _Run:
    """One replicate. Its data and fits are let go once it is concluded."""

    number: int
    outcomes: dict[Method, Outcome] = field(default_factory=dict)
    terms: Array | None = None
    failure: ValueError | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """One unlucky sample, as with an empty arm, should not end the study."""
        try:
            yield
        except (DataError, LearnerError) as error:
            self.failure = error.with_traceback(None)


Fits = dict[Method, Analysis]


@dataclass(frozen=True)
class _Runner:
    psi: Estimand
    source: DiscreteSource | SamplerSource
    methods: Sequence[Method]
    level: float

    def run(self, generators: Sequence[np.random.Generator]) -> list[_Run]:
        runs = [_Run(number) for number in range(len(generators))]
        size = max(BATCH_ROWS // self.source.rows, 1)
        with tqdm(desc="Simulating", total=len(runs), leave=False, delay=PROGRESS_DELAY) as bar:
            for start in range(0, len(runs), size):
                batch = runs[start : start + size]
                self._batch([(run, self._draw(generators[run.number])) for run in batch])
                bar.update(len(batch))
                tried = runs[: start + size]
                if len(tried) >= min(FIRST_FAILURES, len(runs)) and all(r.failure for r in tried):
                    raise runs[0].failure or AssertionError
        return runs

    def _draw(self, rng: np.random.Generator) -> Draw:
        draw = self.source.draw(rng)
        return draw._replace(options=replace(draw.options, seed=int(rng.integers(2**31))))

    def _batch(self, batch: Sequence[tuple[_Run, Draw]]) -> None:
        ready: list[tuple[_Run, Draw, Fits]] = []
        for run, draw in batch:
            with run.attempt():
                ready.append((run, draw, self._prepare(draw)))
        together = _Run(-1)
        with together.attempt():
            distinct = {id(a): a.fit for _, _, fits in ready for a in fits.values()}
            if distinct:
                fit_together(list(distinct.values()))
        for run, draw, fits in ready:
            if together.failure and len(ready) > 1:
                self._batch([(run, draw)])  # to find which of them is at fault
            elif together.failure:
                run.failure = together.failure
            else:
                with run.attempt():
                    self._conclude(run, draw, fits)

    def _prepare(self, draw: Draw) -> Fits:
        """The one-step estimator is always fitted: the plug-in borrows its interval's width."""
        own = prepare(self.psi, draw.data, draw.options)
        own.fit.keep_everywhere |= draw.atoms is not None
        others: list[Method] = [method for method in self.methods if method != "one-step"]
        shared = own
        if others and (own.fit.plan.corrections or own.fit.plan.conjecture):
            shared = prepare(self.psi, draw.data, replace(draw.options, method=others[0], eif=None))
        return {"one-step": own, **dict.fromkeys(others, shared)}

    def _conclude(self, run: _Run, draw: Draw, fits: Fits) -> None:
        for method, analysis in fits.items():
            if method == "plug-in":
                run.outcomes[method] = run.outcomes["one-step"].moved_to(_plug_in(analysis))
            else:
                run.outcomes[method] = Outcome.of(conclude(analysis, method), self.level)
        if isinstance(self.source, DiscreteSource) and draw.atoms is not None:
            own, one_step = fits["one-step"], run.outcomes["one-step"].estimate
            run.terms = self.source.terms(own, draw.atoms, _plug_in(own), one_step)


def _plug_in(analysis: Analysis) -> Array:
    fit = analysis.fit
    evaluators = [fit.sample.evaluator(fitted) for fitted in fit.held_out]
    return np.mean([[evaluate(node) for node in fit.plan.outputs] for evaluate in evaluators], 0)
