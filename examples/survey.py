"""A survey-weighted analysis: does insurance raise the chance of a check-up?

The population is simulated, so the truth is known. The survey draws villages within regions, and
oversamples the poor, in whom the effect is largest; poverty itself is not in the analyst's file.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxeif as je

REGIONS, VILLAGES, PEOPLE = 12, 6, 300  # villages drawn in each region, and people in each village
rng = np.random.default_rng(0)


def residents(villages):
    village = np.repeat(np.arange(villages), PEOPLE)
    age, poor = rng.uniform(18, 80, len(village)), rng.random(len(village)) < 0.2
    clinic = rng.normal(0, 0.7, villages)[village]  # insurance helps more near a good clinic
    insured = rng.random(len(village)) < expit((age - 50) / 20)
    risks = [expit((age - 70) / 25 + a * (0.2 + 2 * poor + clinic)) for a in (0, 1)]
    checkup = rng.random(len(village)) < np.where(insured, risks[1], risks[0])
    columns = {"village": village, "age": age, "poor": poor, "effect": risks[1] - risks[0]}
    return pd.DataFrame(columns).assign(insured=np.where(insured, "yes", "no"), checkup=checkup)


print(f"True effect in the population: {residents(5000).effect.mean():.3f}\n")

frame = residents(REGIONS * VILLAGES)
chance = np.where(frame.poor, 0.5, 0.1)
survey = frame.assign(weight=1 / chance, region=frame.village // VILLAGES)
survey = survey[rng.random(len(frame)) < chance].drop(columns=["poor", "effect"])

study = {
    "columns": {"W": ["age"], "A": "insured", "Y": "checkup"},
    "levels": {"A": ["no", "yes"]},
    "learner": je.GLM(),
}
design = {"weights": "weight", "cluster": "village", "strata": "region"}
analyses = {"design ignored": {}, "weights only": {"weights": "weight"}, "whole design": design}
for name, options in analyses.items():
    result = je.estimate(je.estimands.ate(), survey, **study, **options)
    print(f"{name:15} {result.estimate:.3f} (standard error {result.std_error:.3f})")


def risks_among_the_old(P):
    """A subpopulation is an event in the estimand, so that the variance sees the whole design."""
    W, A, Y, age = P["W", "A", "Y", "age"]
    arms = {"uninsured": A == 0, "insured": A == 1}
    return {name: P.E(P.E(Y, given=[W, arm]), given=age >= 65) for name, arm in arms.items()}


risks = je.estimate(risks_among_the_old, survey, method="tmle", **study, **design)
print(f"\n{risks.summary()}\n")
print("Risk ratio from age 65:\n", risks.ratio("insured", "uninsured").to_frame().round(3))
