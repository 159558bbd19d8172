"""Writing your own estimand: the g-formula under parallel trends (Renson et al. 2023).

What would the mean outcome be had nobody ever been treated? A lasting, unmeasured trait confounds
treatment, so the usual g-formula fails. But if the trait shifts only the level of the outcome, the
g-formula still holds for each period's change, and the changes add up from an untreated baseline.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxeif as je

PERIODS = 2


def untreated(P, outcome, period):
    """The g-formula for no treatment up to a period."""
    for t in range(period, 0, -1):
        history = [[P[f"L{s}"], P[f"A{s}"] == 0] for s in range(1, t + 1)]
        outcome = P.E(outcome, given=history)
    return P.E(outcome)


def never_treated(P):
    changes = (untreated(P, P[f"Y{t}"] - P[f"Y{t - 1}"], t) for t in range(1, PERIODS + 1))
    return {
        "parallel trends": P.E(P["Y0"]) + sum(changes),
        "no confounding": untreated(P, P[f"Y{PERIODS}"], PERIODS),
    }


def simulated(n, rng):
    """Untreated, the outcome starts at 0 and gains 1 a period on average."""
    trait = rng.normal(size=n)
    level, L, A = 2 * trait, np.zeros(n), np.zeros(n)
    columns = {"Y0": level + rng.normal(size=n)}
    for t in range(1, PERIODS + 1):
        L = 0.5 * L - A + rng.normal(size=n)
        A = 1.0 * (rng.random(n) < expit(-1 + 0.5 * L + trait))
        level = level + 1 + L + A
        columns |= {f"L{t}": L, f"A{t}": A, f"Y{t}": level + rng.normal(size=n)}
    return pd.DataFrame(columns)


print(je.derive_eif(lambda P: never_treated(P)["parallel trends"]), end="\n\n")
result = je.estimate(never_treated, simulated(5000, np.random.default_rng(0)), learner=je.GLM())
print(result.to_frame().round(3), f"\nTruth: {PERIODS}")
