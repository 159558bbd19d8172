"""The paper's five steps on NHEFS: what would smokers have gained in weight, had none of them quit?

The data are Hernán and Robins's extract of the NHANES I follow-up study, from `causaldata`.
"""

from causaldata import nhefs_complete

import jaxeif as je


def untreated_mean(P):
    W, A, Y = P["W", "A", "Y"]
    return P.E(P.E(Y, given=[W, A == 0]))


def conjecture(P):
    W, A, Y = P["W", "A", "Y"]
    q = P.E(Y, given=[W, A == 0])
    g = P.Pr(A == 0, given=W)
    return (A == 0) / g * (Y - q) + q - untreated_mean(P)


smokers = nhefs_complete.load_pandas().data
confounders = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs"]
columns = {"W": [*confounders, "exercise", "active", "wt71"], "A": "qsmk", "Y": "wt82_71"}

print("Step 1. The estimand is E[E[Y | W, A=0]]: the mean weight gain had nobody quit.")

print("\nStep 2. Check a hand-derived influence function, or have it derived.\n")
print(je.check_eif(untreated_mean, conjecture), end="\n\n")
print(je.derive_eif(untreated_mean))

print("\nStep 3. The cross-fit one-step estimate, in kg.\n")
result = je.estimate(untreated_mean, smokers, columns=columns, eif=conjecture)
print(result)

print("\nStep 4. Why the interval holds with machine learning.\n")
print(je.robustness(untreated_mean))

print("\nStep 5. The variance is the sum of the squared influence values over n squared.\n")
by_hand = (result.influence**2).sum() ** 0.5 / len(smokers)
print(f"Standard error: {result.std_error:.4f} as reported, {by_hand:.4f} by hand.")

effect = je.estimate(je.estimands.ate(), smokers, columns=columns)
lower, upper = effect.conf_int()
print(
    f"\nThe same steps for the effect of quitting: {effect.estimate:.2f} kg, standard error "
    f"{effect.std_error:.2f}, 95% interval {lower:.2f} to {upper:.2f}."
)
