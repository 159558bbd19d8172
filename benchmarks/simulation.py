"""Times `simulate` against a loop over DoubleML with LightGBM, on data sets from one design.

    python benchmarks/simulation.py --replicates 200 --rows 1000 --design smooth

Run it in a fresh process: jaxeif's time includes compiling. Needs doubleml and lightgbm.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from yardstick.designs import DESIGNS, draw, truth
from yardstick.peers import doubleml_lightgbm

import jaxeif as je

LEARNERS = {"Net()": je.Net(), "Net(steps=0)": je.Net(steps=0), "GLM()": je.GLM()}


def report(name: str, seconds: float, errors: np.ndarray, covered: np.ndarray) -> None:
    print(
        f"{name:22} {seconds:7.1f} s  bias {errors.mean():7.3f}  spread {errors.std():.3f}  "
        f"coverage {covered.mean():.3f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--design", choices=DESIGNS, default="smooth")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=["Net()"])
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn|doubleml")
    design = DESIGNS[args.design]
    effect, covariates = truth(design), draw(design, args.rows, 0).covariates
    frames = {}

    def sampler(rng: np.random.Generator, rows: int) -> pd.DataFrame:
        seed = int(rng.integers(2**31))
        frames[seed] = draw(design, rows, seed).frame
        return frames[seed]

    for name in args.learners:
        start = time.perf_counter()
        study = je.simulate(
            je.estimands.ate(),
            sampler,
            rows=args.rows,
            replicates=args.replicates,
            truth=effect,
            columns={"W": covariates, "A": "a", "Y": "y"},
            learner=LEARNERS[name],
        )
        seconds, own = time.perf_counter() - start, study.estimates.loc["one-step"]
        covered = (own["lower"] <= effect) & (effect <= own["upper"])
        report(
            f"simulate, {name}", seconds, own["estimate"].to_numpy() - effect, covered.to_numpy()
        )

    doubleml_lightgbm(next(iter(frames.values())), covariates)  # so that its imports are not timed
    start = time.perf_counter()
    estimates, errors = np.array([doubleml_lightgbm(f, covariates) for f in frames.values()]).T
    seconds, covered = time.perf_counter() - start, abs(estimates - effect) < 1.96 * errors
    report("DoubleML with LightGBM", seconds, estimates - effect, covered)
