"""Writing your own estimand: a transported measurement-error correction (after Ross et al. 2024).

The main study (S = 1) has only an error-prone record R of the outcome. An outside validation sample
(S = 0) has both R and the true outcome Y, but other covariates. Assume that sensitivity and specificity
depend on W alone and carry over between the samples, and that W controls confounding. Then Rogan and
Gladen's correction applies at each W.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxeif as je


def risk_difference(P):
    W, S, A, R, Y = P["W", "S", "A", "R", "Y"]
    sensitivity = P.Pr(R == 1, given=[W, S == 0, Y == 1], name="sensitivity")
    false_alarms = P.Pr(R == 1, given=[W, S == 0, Y == 0], name="false_alarms")
    recorded1, recorded0 = (P.Pr(R == 1, given=[W, S == 1, A == a]) for a in (1, 0))
    return {
        "corrected": P.E((recorded1 - recorded0) / (sensitivity - false_alarms), given=S == 1),
        "as recorded": P.E(recorded1 - recorded0, given=S == 1),
    }


rng, n = np.random.default_rng(0), 20_000
W = rng.uniform(-2, 2, n)
S, A = rng.random(n) < expit(1 + W / 2), rng.random(n) < expit(W / 2)
risk0, risk1 = expit(-1 + W / 2), expit(W / 2)
Y = rng.random(n) < np.where(A, risk1, risk0)
R = rng.random(n) < expit(np.where(Y, 1 - W / 3, -2 + W / 4))
frame = pd.DataFrame(
    {"W": W, "S": S, "R": R, "A": np.where(S, A, np.nan), "Y": np.where(S, np.nan, Y)}
)

print(je.derive_eif(lambda P: risk_difference(P)["corrected"]), end="\n\n")
print(je.estimate(risk_difference, frame, learner=je.GLM()).to_frame().round(3))
print(f"Truth: {np.mean((risk1 - risk0)[S]):.3f}")
