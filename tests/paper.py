"""The paper's estimands and influence functions, and others that several tests share."""

import numpy as np
import pandas as pd
from scipy.special import expit

COLUMNS = {"W": ["x1", "x2"]}


def untreated_mean(P):
    W, A, Y = P["W", "A", "Y"]
    return P.E(P.E(Y, given=[W, A == 0]))


def untreated_mean_eif(P):
    W, A, Y = P["W", "A", "Y"]
    q, g = P.E(Y, given=[W, A == 0]), P.Pr(A == 0, given=W)
    return (A == 0) / g * (Y - q) + q - untreated_mean(P)


def theta(P):
    W, A, Y = P["W", "A", "Y"]
    return P.E(P.E(Y, given=[W, A == 0]), given=A == 1)


def theta_eif(P):
    W, A, Y = P["W", "A", "Y"]
    q, g, p = P.E(Y, given=[W, A == 0]), P.Pr(A == 0, given=W), P.Pr(A == 1)
    return (A == 0) / p * (1 - g) / g * (Y - q) + (A == 1) / p * (q - theta(P))


def outcome(P, a):
    return P.E(P["Y"], given=[P["W"], P["A"] == a])


def g_formula(periods):
    def psi(P):
        m = P["Y"]
        for t in reversed(range(periods)):
            history = [P[f"L{s}"] for s in range(t + 1)]
            m = P.E(m, given=history + [P[f"A{s}"] == 1 for s in range(t + 1)], name=f"q{t}")
        return P.E(m)

    return psi


def study(n=1000, seed=0):
    """The effect is 2, and the untreated mean 0."""
    rng = np.random.default_rng(seed)
    x1, x2 = rng.normal(size=(2, n))
    a = (rng.random(n) < expit(x1 / 2)).astype(int)
    return pd.DataFrame({"x1": x1, "x2": x2, "A": a, "Y": 2 * a + x1 + x2 + rng.normal(size=n)})


def two_periods(n, seed=0):
    """The mean of Y under A0 = A1 = 1 is 4.5: E[L1] = 1, and E[L1^2] = 2.25."""
    rng = np.random.default_rng(seed)
    l0 = rng.normal(size=n)
    a0 = (rng.random(n) < expit(l0 / 2)).astype(int)
    l1 = a0 + l0 / 2 + rng.normal(size=n)
    a1 = (rng.random(n) < expit(l1 / 2)).astype(int)
    y = 0.25 + a0 + a1 + l0 + l1**2 + rng.normal(size=n)
    return pd.DataFrame({"L0": l0, "A0": a0, "L1": l1, "A1": a1, "Y": y})
