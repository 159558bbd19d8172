"""The picture of the von Mises expansion."""

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxeif.checks.remainder import VonMises
from jaxeif.errors import EstimandError
from jaxeif.exact.discrete import Discrete, mixture
from jaxeif.language.distribution import Estimand
from jaxeif.plots.canvas import axes

SHARES = np.geomspace(1e-4, 1, 17)


def remainder(
    psi: Estimand,
    P: Discrete,
    P_hat: Discrete,
    eif: Estimand | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The plug-in's and the one-step's errors, when P is estimated by (1 - e) P + e P_hat.

    On log scales the first has slope 1, and the second slope 2 unless `eif` is wrong. With several
    entries, the largest error is shown.
    """
    with jax.enable_x64(True):
        expansion = VonMises(psi, eif, P)
        rounding = 1e-14 * (1 + np.abs(expansion.estimand.values(P)).max())
        errors = np.abs([expansion.errors(P, mixture(P, P_hat, e)) for e in SHARES]).max(axis=2)
    if errors.max() <= rounding:
        raise EstimandError("Neither estimator has any error. Pass a P_hat that differs from P.")
    ax = axes(ax)
    for name, own in zip(("plug-in", "one-step"), errors.T, strict=True):
        shown = own > rounding
        if np.count_nonzero(shown) > 1:
            slope = np.polyfit(np.log(SHARES[shown][:4]), np.log(own[shown][:4]), 1)[0]
            ax.loglog(SHARES[shown], own[shown], "o-", label=f"{name}: slope {slope:.1f}")
        else:
            ax.loglog([], [], "o-", label=f"{name}: no error")
    ax.set_xlabel(r"$e$, in $P_e = (1 - e)\,P + e\,\hat{P}$")
    ax.set_ylabel("absolute error")
    ax.legend(frameon=False)
    return ax
