"""Rewrites an estimand for outcomes that are missing at random."""

from collections.abc import Collection, Sequence

from jaxeif.graph.algebra import Graph
from jaxeif.graph.nodes import Event, Mean, Node, Variable, means, variables_read


def outcomes(roots: Sequence[Node]) -> set[str]:
    """The variables that are averaged but never conditioned on."""
    written = means(roots)
    conditioned = (item.sources for mean in written for item in (*mean.given, *mean.event))
    return set(variables_read(*(mean.target for mean in written))).difference(*conditioned)


def assume_missing_at_random(
    graph: Graph, roots: Sequence[Node], incomplete: Collection[str]
) -> list[Node]:
    """Takes each mean of an incomplete outcome among the observed, given all other variables."""
    written = means(roots)
    names = [name for mean in written for name in variables_read(*mean.args)]
    others = [graph.variable(name) for name in dict.fromkeys(names) if name not in incomplete]

    def adjusted(old: Mean, target: Node, given: tuple[Node, ...], event: Event) -> Node:
        absent = [name for name in variables_read(target) if name in incomplete]
        observed = graph.event(graph.indicator(graph.variable(n), "observed") for n in absent)
        fixed = {test.subject for test in event if test.relation == "=="}
        extra = [item for item in others if item not in given and item not in fixed]
        if absent and extra:
            covariates = [item for item in given if isinstance(item, Variable)] + extra
            target, observed = graph.mean(target, covariates, event + observed), ()
        return graph.name(graph.mean(target, given, event + observed), graph.names.get(old))

    stale = set(graph.names)
    result = graph.rebuild(roots, adjusted)
    for node in stale.intersection(written).difference(means(result)):
        del graph.names[node]
    return result
