"""Why the correction is needed: with a slow learner, only the one-step interval keeps its level.

The learner is a kernel smoother whose error shrinks like n^(-1/3). The plug-in inherits that error,
so its bias grows against the standard error, which shrinks like n^(-1/2). The one-step's bias is a
product of two such errors, of order n^(-2/3), and so it fades.
"""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

import jaxeif as je

EDGES = np.linspace(-2, 2, 201)
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2


class Smoother:
    """A Gaussian kernel smoother of one covariate, computed on a grid."""

    def fit(self, x, y):
        bandwidth = 0.9 * len(y) ** (-1 / 6) / (EDGES[1] - EDGES[0])
        totals, counts = (
            gaussian_filter1d(
                np.histogram(x[:, 0], EDGES, weights=w)[0], bandwidth, mode="constant"
            )
            for w in (y * 1.0, np.ones(len(y)))
        )
        self.means = totals / np.maximum(counts, 1e-12)
        return self

    def predict(self, x):
        return np.interp(x[:, 0], CENTRES, self.means)


def sampler(rng, rows):
    """The average treatment effect is 1."""
    w = rng.uniform(-2, 2, rows)
    a = rng.random(rows) < expit(0.8 * w)
    return {"W": w, "A": a, "Y": a + 2 * w + rng.normal(size=rows)}


tables = {
    rows: je.simulate(
        je.estimands.ate(),
        sampler,
        rows=rows,
        replicates=100,
        truth=1,
        methods=["plug-in", "one-step"],
        learner=Smoother(),
    ).table
    for rows in (500, 2000, 8000)
}
table = pd.concat(tables, names=["rows"]).swaplevel().sort_index()
table["bias / std_error"] = table["bias"] / table["std_error"]
print(table[["bias", "std_error", "bias / std_error", "coverage", "coverage_mc"]].round(3))
