"""Widens or withholds an interval where the usual variance is known to be too small."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from jaxeif.errors import DataError, listing
from jaxeif.estimation.fitting.crossfit import CrossFit
from jaxeif.estimation.onestep import Solution
from jaxeif.estimation.onestep import solve as solve_one_step
from jaxeif.estimation.plan import Plan
from jaxeif.estimation.results.inference import quantile
from jaxeif.estimation.results.ratio_set import WEAK, Denominator, denominator
from jaxeif.estimation.sample import Known
from jaxeif.estimation.weights import WeightSurvey
from jaxeif.graph.nodes import Mean, Node, Opaque, complement, factors, scaled
from jaxeif.learners.task import Floats, Mask

FEW_UNITS, TOO_FEW_UNITS = 30, 2  # effective sizes that call for Student's t, and for no interval
NOTABLE_BIAS = 0.5  # in standard errors


@dataclass
class Spread:
    covariance: Floats
    degrees_of_freedom: Floats
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def withhold(self, entries: Mask, message: str) -> None:
        if entries.any():
            self.covariance[entries, :] = self.covariance[:, entries] = np.nan
            self.warnings.append(message)


def assess(
    fit: CrossFit,
    solution: Solution,
    covariance: Floats,
    survey: WeightSurvey,
    solve: Callable[[Known], Solution],
    keys: Sequence[Hashable] | None,
) -> Spread:
    def named(entries: Mask) -> str:
        return f" for {listing(compress(keys, entries))}" if keys else ""

    spread = Spread(covariance, np.full(len(covariance), fit.sample.design.degrees_of_freedom))
    bias, noise = fit_noise(fit, solve)
    errors = np.sqrt(np.diag(covariance))
    quadratic = (bias != 0) & (bias.any() and _vanishes_without_signal(fit, solution))
    unseen = quadratic & (noise > 1) & (np.abs(solution.values) < 3 * np.hypot(errors, bias))
    large = (np.abs(bias) > NOTABLE_BIAS * errors) & ~unseen
    # A quadratic's bias is all of one sign, and the folds show only part of it, so it is added whole.
    extra = np.where(quadratic, np.sqrt(bias**2 + 2 * np.abs(bias) * errors), bias * large)
    spread.covariance = covariance + np.outer(extra, extra)
    if (mild := quadratic & ~large & ~unseen).any():
        spread.notes.append(
            f"The standard error{named(mild)} includes the regressions' squared error, about "
            f"{np.abs(bias[mild]).max():.2g} going by how the folds disagree."
        )
    if large.any():
        spread.warnings.append(
            f"The interval{named(large)} was widened: the squared error of the regressions, about "
            f"{np.abs(bias[large]).max():.2g} going by how the folds disagree, is not small beside "
            "the standard error."
        )
    spread.withhold(
        unseen,
        f"No interval is given{named(unseen)}: the regressions found no steady signal, and without "
        "one this estimand's EIF is zero. The standard error then misses whatever signal was too "
        "faint to fit. The estimate says only that the truth is too near 0 for these data to show.",
    )
    thinnest = [
        min(
            (found for found, used in zip(survey.thinnest.values(), row, strict=True) if used),
            default=(np.inf, ""),
        )
        for row in solution.jacobian != 0
    ]
    sizes = np.array([size for size, _ in thinnest])
    size, label = min(thinnest)
    cause = f"the weights of {label} have an effective sample size of {size:.1f}"
    few = (sizes < FEW_UNITS) & (sizes - 1 < spread.degrees_of_freedom - 1)
    if few.any():
        spread.degrees_of_freedom[few] = np.maximum(sizes[few] - 1, 1)
        spread.notes.append(f"The interval{named(few)} uses Student's t, since {cause}.")
    thin = sizes < TOO_FEW_UNITS
    spread.withhold(thin, f"No interval is given{named(thin)}: {cause}.")
    marginals = np.abs([solution.known[mean] for mean in fit.plan.marginals])
    magnitude = np.abs(solution.jacobian) @ marginals
    if np.any(magnitude > 1e13 * np.maximum(np.abs(solution.values), marginals.max(initial=0))):
        raise DataError(
            "The estimate is all rounding error: the estimand inverts something singular. Look for "
            "a term that is constant or a combination of the others, or centre a very large one."
        )
    flat = np.sqrt(np.diag(spread.covariance)) <= 2e-15 * magnitude
    spread.withhold(
        flat,
        f"No interval is given{named(flat)}: the estimated EIF is zero in every row, as when an arm "
        "has no events, so the standard error would be 0 however uncertain the estimate is.",
    )
    return spread


def _vanishes_without_signal(fit: CrossFit, solution: Solution) -> Mask:
    """Whether each EIF is zero if every regression is constant, as that of a variance of effects is."""
    try:
        flat = solve_one_step(fit.plan, fit.sample, {})
    except DataError:
        return np.zeros(len(solution.values), bool)
    return np.abs(flat.influence).max(axis=0) <= 1e-6 * np.abs(solution.influence).max(axis=0)


def fit_noise(fit: CrossFit, solve: Callable[[Known], Solution]) -> tuple[Floats, Floats]:
    """A jackknife over the folds' fits: the bias that their noise leaves in each estimate, and the
    share of its EIF that is that noise."""
    splits, count, design = fit.splits, fit.splits.per_repeat, fit.sample.design
    if not fit.plan.curved or count < 3:
        return np.zeros(len(fit.plan.outputs)), np.zeros(len(fit.plan.outputs))
    versions: list[dict[Node, Floats]] = [{} for _ in range(count + 1)]
    train = splits.train[:count]
    for node, fitted in fit.everywhere.items():
        # Fits are compared only at rows that they all trained on, so that overfitting cancels.
        centre = np.where(train, fitted[:count], 0).sum(axis=0) / train.sum(axis=0)
        for version, values in zip(
            versions, [centre, *np.where(train, fitted[:count], centre)], strict=True
        ):
            version[node] = values
    middle = solve(versions[0])
    bias, noise = np.zeros((2, len(middle.values)))
    for solution in map(solve, versions[1:]):
        bias = bias + solution.values - middle.values
        noise = noise + design.weights @ (solution.influence - middle.influence) ** 2
    scale = (splits.folds - 1) ** 2 / max(splits.folds - 2, 1) / count
    with np.errstate(all="ignore"):
        return scale * bias, scale * noise / (design.weights @ middle.influence**2)


def weak_denominators(
    fit: CrossFit, solution: Solution, ratios: Mask, spread: Spread, values: Floats
) -> dict[int, Denominator]:
    """The entries that divide by something not clearly away from 0. They get Fieller's set."""
    plan, sample = fit.plan, fit.sample
    below = {i: denominator(plan.model.graph, node) for i, node in enumerate(plan.outputs)}
    entries = {i: node for i, node in below.items() if node is not None and not ratios[i]}
    nodes = list(dict.fromkeys(entries.values()))
    if not nodes or not set((own := Plan(plan.model, nodes, [], direct=plan.direct)).labels) <= set(
        plan.labels
    ):
        return {}
    measured, found = solve_one_step(own, sample, fit.held_out[0]), {}
    for entry, node in entries.items():
        column = nodes.index(node)
        influence = solution.influence[:, entry], measured.influence[:, column]
        weak = Denominator.measure(sample.design, *influence, measured.values[column])
        if not weak.strong:
            found[entry] = weak
    if found:
        entry = min(found, key=lambda entry: found[entry].strength)
        critical = float(quantile(0.975, spread.degrees_of_freedom[entry]))
        pieces = found[entry].pieces(
            values[entry], np.sqrt(spread.covariance[entry, entry]), critical
        )
        messages = spread.warnings if found[entry].strength < WEAK else spread.notes
        messages.append(found[entry].describe(pieces))
    return found


def is_ratio(fit: CrossFit, node: Node) -> bool:
    """Whether an entry is positive by its form, as a ratio of risks or odds is."""
    scale, rest = scaled(node)
    if isinstance(rest, Opaque):
        return scale > 0 and rest.operation.primitive and rest.operation.name == "exp"
    parts = [(complement(base) or base, power) for base, power in factors(rest)]
    risks = all(isinstance(base, Mean) and fit.kinds[base] != "real" for base, _ in parts)
    return scale > 0 and risks and any(power < 0 for _, power in parts)
