"""Survival under a treatment `A` given at the start, from a time `T` and an event code `D`.

D is 0 if the unit was censored at T, and otherwise 1, or the cause 1, 2, ... of its event. At a tie
the event comes first. Follow-up is cut into periods, and a censoring time is moved to the nearest cut,
as in a life table. That is exact when every time falls on a cut.
"""

from collections.abc import Iterator, Sequence
from itertools import count, pairwise, product
from math import gcd, inf
from numbers import Integral, Real
from typing import Any, NamedTuple

from jaxeif.errors import EstimandError
from jaxeif.estimands.arguments import Codes, distinct, require_values
from jaxeif.language.distribution import Distribution, Estimand

MOST_WHOLE_TIMES, LEAST_PERIODS, USUAL_PERIODS = 40, 12, 20


def survival_curve(horizon: float, periods: int | None = None, arms: Codes = 2) -> Estimand:
    """The chance of no event by each time t up to `horizon` under each arm a, keyed by (a, t).

    It is E[product over s <= t of (1 - h(s | W, A = a))], where h is the hazard. The times are the
    ends of `periods` equal periods; by default 1, 2, ... for a whole `horizon` up to 40, else 20. Assumes
    consistency, no unmeasured confounding given W, censoring at random given W and A, and that at
    each W a unit can be in each arm and followed to the horizon.

    Example: `estimate(survival_curve(730), frame, columns={"W": ["age"], "T": "days", "D": "died"})`

    Source: Moore and van der Laan (2009), "Increasing power in randomized trials with right censored
    outcomes through covariate adjustment".
    """
    (ends, shown), arms = _grid(horizon, periods), distinct(arms, "arms")

    def psi(P: Distribution) -> Any:
        curves = {}
        for a in arms:
            survival: Any = 1
            for step in _steps(P, a, ends):
                survival = survival * step.escape
                if step.end in shown:
                    curves[a, step.end] = P.E(survival)
        return curves

    return psi


def restricted_mean_survival(
    horizon: float, periods: int | None = None, arms: Codes = 2
) -> Estimand:
    """The mean time free of the event up to `horizon` under each arm a, keyed by a.

    It is the area under the survival curve, which is read at the middle of each period. Periods and
    what it assumes are as in `survival_curve`.

    Example: `estimate(restricted_mean_survival(730), frame).contrast(lambda mean: mean[1] - mean[0])`

    Source: Díaz, Colantuoni, Hanley and Rosenblum (2019).
    """
    ends, arms = _grid(horizon, periods, uneven=True).ends, distinct(arms, "arms")
    middles = [(start + end) / 2 for start, end in pairwise([0, *ends])]

    def mean(P: Distribution, a: float) -> Any:
        remaining: Any = 0
        for step in reversed(list(_steps(P, a, middles))):
            remaining = step.escape * (1 + remaining)
        return ends[0] * P.E(remaining)

    return lambda P: {a: mean(P, a) for a in arms}


def cumulative_incidence(
    horizon: float, periods: int | None = None, arms: Codes = 2, *, causes: int = 2
) -> Estimand:
    """The risk of each of several competing causes j by each time t, keyed by (j, a, t).

    It is E[sum over s <= t of S(s - 1 | W, A = a) hj(s | W, A = a)], where hj is the hazard of cause j
    and S the chance of no event at all. This is the total effect: other causes are left to happen.
    Periods and what it assumes are as in `survival_curve`.

    Example: `estimate(cumulative_incidence(24), frame, columns={"W": ["age"], "D": "cause"})`

    Source: Benkeser, Carone and Gilbert (2018).
    """
    (ends, shown), arms = _grid(horizon, periods), distinct(arms, "arms")
    if not isinstance(causes, Integral) or causes < 1:
        raise EstimandError(f"`causes` is how many there are, coded 1, 2, ..., not {causes!r}.")

    def risk(steps: list[Step], cause: int) -> Any:
        later: Any = 0
        for step in reversed(steps):
            later = (step.cause == cause) * (1 - step.escape) + step.escape * later
        return later

    def psi(P: Distribution) -> Any:
        steps = {a: list(_steps(P, a, ends, causes)) for a in arms}
        return {
            (j, a, t): P.E(risk([step for step in steps[a] if (step.end, step.cause) <= (t, j)], j))
            for j, a, t in product(range(1, causes + 1), arms, shown)
        }

    return psi


class Step(NamedTuple):
    end: float
    cause: int
    escape: Any  # the chance of escaping that cause in the period, after all the steps before


def _steps(P: Distribution, a: float, times: Sequence[float], causes: int = 1) -> Iterator[Step]:
    W, A, T, D = P["W", "A", "T", "D"]
    P.require(
        T > 0, "T is the time from the start to the event or censoring, so it must be positive."
    )
    fix = "Code censoring as 0. For several causes, use cumulative_incidence and give their number."
    require_values(P, "D", range(causes + 1), fix)
    at_risk = [A == a]

    def passes(happens: Any, name: str) -> Any:
        chance = P.Pr(~happens, given=[W, *at_risk], name=name)
        at_risk.append(~happens)
        return chance

    for start, end in pairwise([0, *times]):
        period = f"[A={a}, {start:.6g} to {end:.6g}]"
        passes((D == 0) & (T < (start + end) / 2), f"uncensored{period}")
        for cause in range(1, causes + 1):
            what = f"no_cause_{cause}" if causes > 1 else "no_event"
            yield Step(end, cause, passes((D == cause) & (T <= end), what + period))


class Grid(NamedTuple):
    ends: list[Any]  # of the periods
    shown: list[Any]  # those at which a curve is reported


def _grid(horizon: float, periods: int | None, *, uneven: bool = False) -> Grid:
    """`uneven` keeps the middles of long periods from all falling on whole times, and so on ties."""
    if not isinstance(horizon, Real) or not 0 < horizon < inf:
        raise EstimandError(f"`horizon` is the last time of interest, above 0, not {horizon!r}.")
    whole, stride = float(horizon).is_integer(), 1
    if periods is None and whole and horizon <= MOST_WHOLE_TIMES:
        # Times may be continuous. If they are not, the extra periods are empty and need no learner.
        stride = next(k for k in (1, 2, 4, 10, 20) if k * horizon >= LEAST_PERIODS)
        periods = int(horizon) * stride
    elif periods is None:
        coprime = (k for k in count(USUAL_PERIODS) if gcd(k, int(horizon)) == 1)
        periods = next(coprime) if whole and uneven else USUAL_PERIODS
    if not isinstance(periods, Integral) or periods < 1:
        raise EstimandError(f"`periods` is how many to cut follow-up into, not {periods!r}.")
    ends = distinct([*(horizon * k / periods for k in range(1, periods)), horizon], "periods")
    return Grid(ends, ends[stride - 1 :: stride])
