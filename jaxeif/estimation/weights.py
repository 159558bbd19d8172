"""Looks at each term's weights: their effective size, and the balance that they give."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxeif.estimation.fitting.crossfit import CrossFit
from jaxeif.estimation.onestep import Solution
from jaxeif.estimation.sample import or_zero
from jaxeif.graph.evaluate import Evaluator
from jaxeif.graph.nodes import Mean, Node
from jaxeif.learners.task import Floats
from jaxeif.symbolic.rule import Term


@dataclass
class WeightSurvey:
    rows: dict[Mean, dict[str, Any]] = field(default_factory=dict)  # a mean's least even weights
    balance: list[tuple[Any, ...]] = field(default_factory=list)
    thinnest: dict[Mean, tuple[float, str]] = field(default_factory=dict)  # by marginal mean


def survey_weights(fit: CrossFit, solution: Solution) -> WeightSurvey:
    plan, sample, survey = fit.plan, fit.sample, WeightSurvey()
    design = sample.design
    for marginal, expansion in plan.marginals.items():
        evaluate = sample.evaluator(solution.known)
        survey.thinnest[marginal] = (np.inf, "")
        for term in (term for term in expansion.terms if term.mean.event and plan.fits(term)):
            mean, label = term.mean, plan.label(term.mean)
            weights = _values(fit, evaluate, term.weight)
            if not weights.any():
                continue
            total, used = np.abs(weights).sum(), weights != 0
            size = total**2 / (weights @ weights)
            clusters = design.units(used) if design.clusters else np.inf
            few = clusters if clusters < design.degrees_of_freedom / 3 else np.inf
            survey.thinnest[marginal] = min(survey.thinnest[marginal], (min(size, few), label))
            if mean.given and mean not in survey.rows:
                population = _values(fit, evaluate, expansion.sensitivities[mean])
                survey.balance += _balance(fit, term, weights, population)
            if size < survey.rows.get(mean, {}).get("effective_size", np.inf):
                ones = used & (evaluate(mean.target) == 1)
                survey.rows[mean] = {
                    "regression": label,
                    "rows": np.count_nonzero(used),
                    "events": np.count_nonzero(ones) if fit.kinds[mean] == "binary" else np.nan,
                    "largest_weight": np.abs(weights).max() * np.count_nonzero(used) / total,
                    "effective_size": size,
                }
    return survey


def _values(fit: CrossFit, evaluate: Evaluator, node: Node) -> Floats:
    """A node times the sampling weights, with 0 where it is not needed."""
    return or_zero(evaluate(node) * fit.sample.design.weights)


def _balance(
    fit: CrossFit, term: Term, weights: Floats, population: Floats
) -> list[tuple[Any, ...]]:
    """Right weights give E[weight h(X)] = E[c h(X)] for any h. That needs c of one sign."""
    if population.min() < 0 < population.max() or not population.any() or not weights.sum():
        return []
    plain = fit.sample.design.weights * (weights != 0)
    contrasts = np.array([plain / plain.sum(), weights / weights.sum()])
    contrasts -= population / population.sum()
    return [
        (fit.plan.label(term.mean), feature.name, *(contrasts @ feature.values / feature.spread))
        for feature in fit.covariates.features(term.mean.given)
        if feature.spread
    ]
