"""The one rule. For each mean m = E[f | X, B], from the last to the first,

    weight = E[c | X] I(B) / Pr(B | X)
    EIF   += weight (f - m)
    c_u   += weight df/du      for each mean u inside f

where c is the derivative of the estimand in m, unit by unit, gathered so far.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxeif.graph.algebra import Graph
from jaxeif.graph.nodes import Mean, Node, Opaque, Product, Sum, factors, is_constant, walk
from jaxeif.symbolic.expectation import density_ratio
from jaxeif.symbolic.model import Model


class Term(NamedTuple):
    """One mean's share of an EIF."""

    mean: Mean
    ratio: Node  # the weight without I(B): a function of X alone
    weight: Node
    value: Node  # weight * (f - m)


class Expansion(NamedTuple):
    terms: tuple[Term, ...]  # innermost first
    slopes: dict[Mean, Node]  # c for each mean that was held fixed
    sensitivities: dict[Mean, Node]  # c for the others, even those whose weight came to zero


def expand(
    model: Model,
    root: Node,
    hold: Callable[[Mean], bool] = lambda mean: False,
    seed: Node | None = None,
) -> Expansion:
    """The EIF of `root`, treating as constants the means for which `hold` is true.

    If `root` has a value for each unit, it is the terms that its means add to E[seed * root].
    """
    graph = model.graph
    gathered: dict[Node, list[Node]] = defaultdict(list, {root: [seed or graph.one]})
    terms, slopes, sensitivities = [], {}, {}

    def stop(node: Node) -> bool:
        return not node.estimated or (isinstance(node, Mean) and hold(node))

    for node in reversed(walk([root], stop)):
        if node not in gathered or is_constant(c := graph.add(*gathered.pop(node)), 0):
            continue
        if not isinstance(node, Mean):
            for arg, partial in _partials(graph, node):
                gathered[arg].append(graph.multiply(c, partial))
        elif hold(node):
            slopes[node] = c
        else:
            sensitivities[node] = c
            ratio = density_ratio(model, c, node)
            weight = graph.multiply(node.restriction, ratio)
            if not is_constant(weight, 0):
                value = graph.multiply(weight, graph.subtract(node.target, node))
                terms.append(Term(node, ratio, weight, value))
                gathered[node.target].append(weight)
    return Expansion(tuple(reversed(terms)), slopes, sensitivities)


def _partials(graph: Graph, node: Node) -> Iterator[tuple[Node, Node]]:
    """The derivative in each estimated argument. An indicator has none: jumps were refused."""
    for position, arg in enumerate(node.args):
        if not arg.estimated:
            continue
        if isinstance(node, Sum):
            yield arg, graph.constant(node.coefficients[position])
        elif isinstance(node, Product):
            power = graph.constant(node.powers[position])
            yield arg, graph.product([(power, 1), *factors(node), (arg, -1)])
        elif isinstance(node, Opaque):
            yield arg, _opaque_partial(graph, node, position)


def _opaque_partial(graph: Graph, node: Opaque, position: int) -> Node:
    """JAX differentiates, except where a closed form lets the result cancel or read better."""
    if node.operation.primitive and not node.partials:
        match node.operation.name:
            case "exp":
                return node
            case "log":
                return graph.divide(graph.one, node.args[0])
            case "sqrt":
                return graph.divide(graph.constant(0.5), node)
            case "max" | "min":
                larger = graph.compare(node.args[0], ">", node.args[1])
                first = (node.operation.name == "max") == (position == 0)
                return larger if first else graph.negate(larger)
            case "expit":
                return graph.multiply(node, graph.subtract(graph.one, node))
    return graph.opaque(node.operation, node.args, node.output, (*node.partials, position))
