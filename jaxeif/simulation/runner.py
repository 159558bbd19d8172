"""Estimates the replicates in batches, so that a learner is given many at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from tqdm import tqdm

from jaxeif.errors import DataError, EstimandError
from jaxeif.estimation.analysis import Analysis, prepare
from jaxeif.estimation.conclusion import conclude
from jaxeif.estimation.fitting.crossfit import fit_together
from jaxeif.estimation.options import Method
from jaxeif.graph.nodes import Array
from jaxeif.language.distribution import Estimand
from jaxeif.learners.task import LearnerError
from jaxeif.learners.workers import PROGRESS_DELAY
from jaxeif.simulation.sources import DiscreteSource, Draw, SamplerSource
from jaxeif.simulation.study import Outcome

METHODS: tuple[Method, ...] = ("plug-in", "one-step", "tmle")
BATCH_ROWS = 25_000  # of all the replicates that a learner is given in one call
FIRST_FAILURES = 10  # if so many fail before one succeeds, the fault is not chance


@dataclass
class Run:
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


class Runner:
    """If none is `wanted`, it runs every method that the estimand allows."""

    def __init__(
        self,
        psi: Estimand,
        source: DiscreteSource | SamplerSource,
        wanted: Sequence[Method],
        level: float,
    ) -> None:
        self.psi, self.source, self.wanted, self.level = psi, source, wanted, level
        self.methods: list[Method] = []
        self.notes: list[str] = []

    def run(self, generators: Sequence[np.random.Generator]) -> list[Run]:
        runs = [Run(number) for number in range(len(generators))]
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

    def _batch(self, batch: Sequence[tuple[Run, Draw]]) -> None:
        ready: list[tuple[Run, Draw, Fits]] = []
        for run, draw in batch:
            with run.attempt():
                ready.append((run, draw, self._prepare(draw)))
        together = Run(-1)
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
        self.methods = self.methods or [m for m in self.wanted or METHODS if self._allows(draw, m)]
        others: list[Method] = [method for method in self.methods if method != "one-step"]
        shared = own
        if others and (own.fit.plan.corrections or own.fit.plan.conjecture):
            shared = prepare(self.psi, draw.data, replace(draw.options, method=others[0], eif=None))
        return {"one-step": own, **dict.fromkeys(others, shared)}

    def _allows(self, draw: Draw, method: Method) -> bool:
        try:
            prepare(self.psi, draw.data, replace(draw.options, method=method, eif=None))
        except EstimandError as error:
            if self.wanted:
                raise
            self.notes.append(str(error))
            return False
        return True

    def _conclude(self, run: Run, draw: Draw, fits: Fits) -> None:
        for method, analysis in fits.items():
            result = conclude(analysis, method)
            if method == "plug-in":
                run.outcomes[method] = run.outcomes["one-step"].moved_to(np.ravel(result.estimate))
            else:
                run.outcomes[method] = Outcome.of(result, self.level)
        if isinstance(self.source, DiscreteSource) and draw.atoms is not None:
            own, one_step = fits["one-step"], run.outcomes["one-step"].estimate
            run.terms = self.source.terms(own, draw.atoms, one_step)
