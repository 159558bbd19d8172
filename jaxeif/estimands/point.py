"""Effects of a treatment `A` given at one time on an outcome `Y`, adjusted for covariates `W`."""

from typing import Any

from jaxeif.language.distribution import Distribution, Estimand


def outcome_under(P: Distribution, a: float) -> Any:
    """E[Y | W, A = a]."""
    W, A, Y = P["W", "A", "Y"]
    return P.E(Y, given=[W, a == A])


def treatment_mean(a: float) -> Estimand:
    """The mean outcome had everyone received treatment `a`: E[E[Y | W, A = a]].

    Assumes consistency, no unmeasured confounding given W, and Pr(A = a | W) > 0.

    Example: `estimate(treatment_mean(0), frame, columns={"W": ["age", "sex"]})`

    Source: Robins (1986); section 2 of "Pulling back the curtain".
    """
    return lambda P: P.E(outcome_under(P, a))


def treatment_mean_among(a: float = 0, among: float = 1) -> Estimand:
    """The mean outcome under `a` of those who received `among`: E[E[Y | W, A = a] | A = among].

    By default, the untreated outcome of the treated. Assumes consistency, no unmeasured confounding
    given W, and Pr(A = a | W) > 0 wherever `among` occurs.

    Example: `estimate(treatment_mean_among(0, among=1), frame, columns={"W": ["age", "sex"]})`

    Source: Appendix E of "Pulling back the curtain".
    """
    return lambda P: P.E(outcome_under(P, a), given=P["A"] == among)


def ate(treated: float = 1, control: float = 0) -> Estimand:
    """The average treatment effect: E[E[Y | W, A = treated]] - E[E[Y | W, A = control]].

    Assumes consistency, no unmeasured confounding given W, and that both arms can occur at each W.

    Example: `estimate(ate(), frame, columns={"W": ["age", "sex"], "A": "qsmk", "Y": "death"})`

    Source: Robins, Rotnitzky and Zhao (1994).
    """
    return lambda P: treatment_mean(treated)(P) - treatment_mean(control)(P)


def att(treated: float = 1, control: float = 0) -> Estimand:
    """The average effect on the treated: E[Y - E[Y | W, A = control] | A = treated].

    Assumes consistency, no unmeasured confounding given W, and controls wherever there are treated.

    Example: `estimate(att(), frame, columns={"W": ["age", "educ"], "A": "treat", "Y": "re78"})`

    Source: Hahn (1998).
    """

    def psi(P: Distribution) -> Any:
        return P.E(P["Y"], given=P["A"] == treated) - treatment_mean_among(control, treated)(P)

    return psi
