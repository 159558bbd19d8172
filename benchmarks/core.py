"""Times checking, exact derivatives, derivation and a first estimate, each in a fresh process.

python benchmarks/core.py
"""

import resource
import subprocess
import sys
import time


def untreated_mean(P):
    W, A, Y = P["W", "A", "Y"]
    return P.E(P.E(Y, given=[W, A == 0]))


def conjecture(P):
    W, A, Y = P["W", "A", "Y"]
    q, g = P.E(Y, given=[W, A == 0]), P.Pr(A == 0, given=W)
    return (A == 0) / g * (Y - q) + q - untreated_mean(P)


def g_formula(P):
    m = P["Y"]
    for t in reversed(range(50)):
        m = P.E(m, given=[[P[f"L{s}"], P[f"A{s}"] == 1] for s in range(t + 1)])
    return P.E(m)


def work(je, case):
    """The call to time, with its inputs already made."""
    if case == "check":
        return lambda: je.check_eif(untreated_mean, conjecture).assert_passed()
    if case == "derive":
        return lambda: str(je.derive_eif(g_formula))
    if case == "nhefs":
        from causaldata import nhefs_complete

        data = nhefs_complete.load_pandas().data
        covariates = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise"]
        columns = {"W": [*covariates, "active", "wt71"], "A": "qsmk", "Y": "wt82_71"}
        return lambda: je.estimate(je.estimands.ate(), data, columns=columns)
    P = je.Discrete.random({"W": range(int(case) // 200), "A": [0, 1], "Y": range(100)})
    return lambda: je.influence_function(untreated_mean, P)


def measure(case):
    start = time.perf_counter()
    import jax

    import jaxeif as je

    imported, call, events = time.perf_counter() - start, work(je, case), []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    line = f"{case:>8}  import {imported:.2f} s"
    for label in ("first", "second"):
        events.clear()
        start = time.perf_counter()
        call()
        compiled = sum("backend_compile" in name for name in events)
        line += f"  {label} call {time.perf_counter() - start:.3f} s, {compiled:2} compilations"
    print(f"{line}  peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        for case in ("check", "1000000", "2000000", "4000000", "derive", "nhefs"):
            subprocess.run([sys.executable, __file__, case], check=True)
