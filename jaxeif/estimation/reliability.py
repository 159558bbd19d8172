"""Widens or withholds an interval where the usual variance is known to be too small."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from jaxeif.errors import listing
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
    bias = second_order_bias(fit, solve)
    if (large := np.abs(bias) > NOTABLE_BIAS * np.sqrt(np.diag(covariance))).any():
        spread.covariance = covariance + np.outer(bias * large, bias * large)
        spread.warnings.append(
            f"The interval{named(large)} was widened: the squared error of the regressions, about "
            f"{np.abs(bias[large]).max():.2g} going by how the folds disagree, is not small beside "
            "the standard error. That is usual where the EIF is near zero, as for a variance near 0."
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
    magnitude = np.abs(solution.jacobian) @ np.abs([solution.known[m] for m in fit.plan.marginals])
    flat = np.sqrt(np.diag(spread.covariance)) <= 2e-15 * magnitude
    spread.withhold(
        flat,
        f"No interval is given{named(flat)}: the estimated EIF is zero in every row, as when an arm "
        "has no events, so the standard error would be 0 however uncertain the estimate is.",
    )
    return spread


def second_order_bias(fit: CrossFit, solve: Callable[[Known], Solution]) -> Floats:
    """A jackknife over the folds' fits, of the bias that their noise leaves in the estimate."""
    splits, count = fit.splits, fit.splits.per_repeat
    if not fit.plan.curved or count < 3:
        return np.zeros(len(fit.plan.outputs))
    versions: list[dict[Node, Floats]] = [{} for _ in range(count + 1)]
    for mean, fitted in fit.everywhere.items():
        # Fits are compared only at rows that they all trained on, so that overfitting cancels.
        train = splits.train[:count]
        centre = np.where(train, fitted[:count], 0).sum(axis=0) / train.sum(axis=0)
        for version, values in zip(
            versions, [*np.where(train, fitted[:count], centre), centre], strict=True
        ):
            version[mean] = values
    *each, middle = (solve(version).values for version in versions)
    return np.asarray(
        (np.mean(each, axis=0) - middle) * (splits.folds - 1) ** 2 / max(splits.folds - 2, 1)
    )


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
