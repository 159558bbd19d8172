"""Writing your own estimand: transported difference-in-differences (Renson, Matthay and Rudolph 2023).

A study (S = 1) saw outcomes before and after a policy, in treated and untreated units. What did the
policy do for the treated of a target population (S = 0), whose outcomes nobody measured? Assume
parallel trends in the study given W, and that W holds every effect modifier that differs between the
treated of the two populations.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxeif as je


def effect_on_the_targets_treated(P):
    W, S, A, Y0, Y1 = P["W", "S", "A", "Y0", "Y1"]
    trend1, trend0 = (P.E(Y1 - Y0, given=[W, S == 1, A == a]) for a in (1, 0))
    return P.E(trend1 - trend0, given=[S == 0, A == 1])


rng, n = np.random.default_rng(0), 5000
W, trait = rng.normal(size=(2, n))
S, A = rng.random(n) < expit(-W), rng.random(n) < expit(W / 2 + trait)
effect, before = 1 + W, W + trait + rng.normal(size=n)
after = before + W / 2 + A * effect + rng.normal(size=n)
frame = pd.DataFrame({"W": W, "S": S, "A": A, "Y0": before, "Y1": after})
frame.loc[~S, ["Y0", "Y1"]] = np.nan

print(je.derive_eif(effect_on_the_targets_treated), end="\n\n")
print(je.estimate(effect_on_the_targets_treated, frame, learner=je.GLM()))
print(f"\nTruth in this sample: {effect[~S & A].mean():.3f}")
print(f"In the study's own treated: {effect[S & A].mean():.3f}")
