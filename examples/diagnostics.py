"""Does quitting smoking change weight? The checks that a referee would ask for, on NHEFS.

Writes its pictures to the current folder. The data are Hernan and Robins' extract of the NHANES
follow-up; their g-formula estimate, with a richer model, is 3.5 kg.
"""

import matplotlib.pyplot as plt
from causaldata import nhefs

import jaxeif as je
from jaxeif import plots

data = nhefs.load_pandas().data.set_index("seqn").rename(index=int)
data["age_squared"], data["weight_squared"] = data.age**2, data.wt71**2
confounders = ["sex", "race", "age", "age_squared", "education", "smokeintensity", "smokeyrs"]
confounders += ["exercise", "active", "wt71", "weight_squared"]
study = {
    "columns": {"W": confounders, "A": "qsmk", "Y": "wt82_71"},
    "missing": "drop",  # 63 people were not weighed in 1982
    "learner": je.GLM(),
    "repeats": 3,
}

result = je.estimate(je.estimands.ate(), data, **study)
print(result.summary())

checks = result.diagnostics
for table in (checks.overlap, checks.weights, checks.losses, checks.influential(3)):
    print(table.to_string(float_format="{:.3g}".format), end="\n\n")
print("Largest imbalance:", checks.balance.abs().max().round(2).to_dict())

# What if something unmeasured explained 3% of both the residuals and the weights?
print(result.sensitivity(outcome=0.03, treatment=0.03).T.round(3))

figure, axes = plt.subplots(3, 2, figsize=(11, 10), layout="constrained")
drawn = (
    plots.overlap,
    plots.weights,
    plots.balance,
    plots.losses,
    plots.calibration,
    plots.influential,
)
for plot, ax in zip(drawn, axes.flat, strict=True):
    plot(result, ax).set_title(plot.__name__)
figure.savefig("diagnostics.png", dpi=80)


def chance_of_gaining(P):
    """The chance of gaining more than each number of kilograms, had all quit or continued."""
    W, A, Y = P["W", "A", "Y"]
    arms = {"continue": A == 0, "quit": A == 1}
    return {
        (name, kilograms): P.E(P.Pr(Y > kilograms, given=[W, arm]))
        for name, arm in arms.items()
        for kilograms in (-5, 0, 5, 10, 15)
    }


chances = je.estimate(chance_of_gaining, data, **study)
ratios = chances.contrast(
    lambda risk: {f"over {k} kg": risk["quit", k] / risk["continue", k] for k in (0, 5, 10, 15)},
    log_scale=True,
)
print(ratios.to_frame().join(ratios.e_value().add_prefix("e_value_")).round(2).to_string())

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.2), layout="constrained")
plots.curve(chances, left).set(xlabel="kilograms", ylabel="chance of gaining more")
plots.forest(ratios, right, simultaneous=True).set_title("risk ratio, quitting to continuing")
figure.savefig("estimates.png", dpi=80)
