"""Refuses estimands for which a derivative on a discrete distribution would mislead."""

from collections.abc import Sequence

import numpy as np

from jaxeif.errors import EstimandError
from jaxeif.graph.evaluate import Evaluator
from jaxeif.graph.events import COMPARE
from jaxeif.graph.labels import Brief
from jaxeif.graph.nodes import Array, Indicator, Mean, Node, Opaque, Variable, means, surface
from jaxeif.language.trace import Traced

PROBES = 256


def require_marginal(traced: Traced) -> None:
    if any(node.sources for node in traced.outputs) and not traced.uses_probs:
        names = sorted(frozenset().union(*(node.sources for node in traced.outputs)))
        raise EstimandError(
            f"The estimand returns a function of {', '.join(names)}, one value per unit, such as a "
            "conditional effect or a dose-response curve. That has no efficient influence "
            "function. Estimate a summary of it: its mean with P.E(...), its mean in a subgroup, "
            "or its projection on a few terms."
        )


def require_differentiable(traced: Traced) -> None:
    """Raises unless the estimand's EIF is the same kind of thing for continuous data."""
    require_marginal(traced)
    text = Brief(traced.graph.names)
    inner = means(traced.outputs)
    if not inner and not traced.uses_probs:
        raise EstimandError(
            "The estimand does not depend on the distribution: no mean is left in it. A comparison "
            "with text, such as A == 'yes', is always False; compare with numbers and use `levels`."
        )
    for mean in inner:
        for item in (*mean.given, *mean.event):
            if item.estimated:
                raise EstimandError(
                    f"A mean is conditioned on {text(item)}, which is itself estimated. Its EIF "
                    "has a density term that a check on discrete data would miss. Condition on "
                    "variables, or on a score that was fixed beforehand."
                )
    for root in (*(mean.target for mean in inner), *(() if traced.uses_probs else traced.outputs)):
        for switch in filter(_is_switch, surface(root)):
            if jumps(root, switch):
                raise EstimandError(
                    f"The estimand jumps at {text(switch)}, which is estimated. For continuous "
                    "data its EIF has a density term that a check on discrete data would miss. "
                    "Use a fixed threshold, or a smooth step such as jax.nn.sigmoid; kinks such "
                    "as jnp.maximum are fine."
                )


def _is_switch(node: Node) -> bool:
    if isinstance(node, Indicator):
        return node.estimated and node.relation in COMPARE
    return isinstance(node, Opaque) and node.estimated and node.operation.jumps


def jumps(root: Node, switch: Node) -> bool:
    """Walks random segments across the switch and sees whether the root follows continuously."""
    leaves = [node for node in surface(root) if isinstance(node, Mean | Variable)]
    start, end = _segments(leaves)

    def at(position: Array, forced: float | None = None) -> Evaluator:
        known: dict[Node, Array] = dict(zip(leaves, start + position * (end - start), strict=True))
        return Evaluator({}, known if forced is None else known | {switch: np.float64(forced)})

    def side(position: Array) -> Array:
        if isinstance(switch, Indicator):
            return np.sign(at(position)(switch.subject) - switch.threshold)
        return at(position)(switch)

    low, high = np.zeros(PROBES), np.ones(PROBES)
    first = side(low)
    crosses = np.abs(side(high) - first) > 0
    if not crosses.any():
        return True  # continuity could not be shown
    for _ in range(50):
        middle = (low + high) / 2
        same = side(middle) == first
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    near, far = (np.abs(at(high + step)(root) - at(low - step)(root)) for step in (1e-11, 1e-8))
    if isinstance(switch, Indicator) and switch.relation in ("==", "!="):
        near = np.abs(at(low, 1)(root) - at(low, 0)(root))
    return bool(np.any(crosses & (near > far / 10) & (near > 1e-11 * np.abs(at(low)(root)))))


def _segments(leaves: Sequence[Node]) -> tuple[Array, Array]:
    """Ends on many scales. Half hold variables at small whole numbers, where their events hold."""
    rng = np.random.default_rng(0)
    shape = (2, len(leaves), PROBES)
    wide = rng.normal(size=shape) * 10 ** rng.uniform(-1, 9, PROBES) ** rng.integers(0, 2, PROBES)
    ends = np.where(rng.random(PROBES) < 0.25, rng.random(shape), wide)
    held = np.outer([isinstance(leaf, Variable) for leaf in leaves], rng.random(PROBES) < 0.5)
    start, end = np.where(held, rng.choice([0, 1, 1, 2], shape[1:]), ends)
    return start, end
