"""What has to be fitted and averaged to estimate an estimand."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from typing import NamedTuple

from jaxeif.graph.events import possible
from jaxeif.graph.labels import Brief, label_means
from jaxeif.graph.nodes import (
    Event,
    Indicator,
    Mean,
    Node,
    Product,
    complement,
    factors,
    is_binary,
    means,
    surface,
    walk,
)
from jaxeif.symbolic.model import Model
from jaxeif.symbolic.rule import Expansion, Term, expand

Tests = frozenset[Indicator]


class Divisor(NamedTuple):
    """The probability of an event that a regression is restricted to, where a weight divides by it."""

    mean: Mean
    opposite: bool  # whether the probability is 1 - mean
    event: Node
    stakes: tuple[Tests, ...]  # it must be positive at rows that meet any one of these


class Plan:
    """Each marginal mean is expanded alone, with those before it held fixed.

    Correcting them one by one, in order, is what keeps an earlier one from being corrected twice.
    """

    def __init__(
        self,
        model: Model,
        outputs: Sequence[Node],
        conjecture: Sequence[Node],
        sequential: bool = True,
    ) -> None:
        self.sequential = sequential and not conjecture
        self.model, self.outputs, self.conjecture = model, list(outputs), list(conjecture)
        self.marginals = {
            mean: self._expand(mean, own=True) for mean in means(outputs) if not mean.given
        }
        self.slopes = [self._expand(output, own=False).slopes for output in outputs]
        values = [term.value for e in self.marginals.values() for term in e.terms]
        self.roots = self.outputs + (self.conjecture or values)
        self.nodes = walk(self.roots)
        self.regressions = [node for node in self.nodes if isinstance(node, Mean) and node.given]
        self.labels = label_means(self.regressions, model.graph.names, model.plain)
        self.text = Brief(self.labels, model.plain)

    def _expand(self, root: Node, own: bool) -> Expansion:
        return expand(self.model, root, lambda mean: not mean.given and not (own and mean is root))

    def label(self, mean: Mean) -> str:
        return (
            self.labels.get(mean) or self.model.graph.names.get(mean) or self.text.spell(mean).text
        )

    def fits(self, term: Term) -> bool:
        """Whether a derived term can be evaluated: a user's own EIF may need other regressions."""
        needed = means([term.value]) if self.conjecture else ()
        return all(mean in self.labels for mean in needed if mean.given)

    def event_text(self, event: Event) -> str:
        return self.text.conditions(event)

    @cached_property
    def written(self) -> list[Mean]:
        return means(self.outputs)

    @cached_property
    def guards(self) -> dict[Node, Tests]:
        """For each node, tests that hold at every row where its value is needed."""
        guards: dict[Node, Tests] = dict.fromkeys(self.roots, frozenset())
        for node in reversed(self.nodes):
            own = guards[node]
            if isinstance(node, Mean):
                own = frozenset(t for t in own if self.model.measurable(t, node.given))
                passed = [own.union(node.event)] + [own] * (len(node.args) - 1)
            else:
                tests = _tests(node) if isinstance(node, Product) else frozenset()
                both = own | tests
                passed = [own if arg in tests else both for arg in node.args]
            for arg, tests in zip(node.args, passed, strict=True):
                guards[arg] = guards[arg] & tests if arg in guards else tests
        return guards

    def scope(self, mean: Mean) -> Event:
        """Tests on its covariates, outside which a regression is not needed."""
        tests = (test for test in self.guards[mean] if self.model.measurable(test, mean.given))
        return tuple(sorted(tests, key=self.model.order))

    @cached_property
    def corrections(self) -> dict[Mean, list[Term]]:
        """Terms added to a nested regression's target, each with conditional mean zero.

        They make its fit right if, at each later step, either the regression or the weight is
        (sequential double robustness). TMLE and the plug-in do without them.
        """
        nested = (m for m in self.written if m.given and m.target.estimated and self.sequential)
        return {mean: terms for mean in nested if (terms := self._corrections(mean))}

    def _corrections(self, mean: Mean) -> list[Term]:
        model = self.model
        terms = expand(model, mean.target, lambda m: not m.given, mean.restriction).terms

        def available(node: Mean) -> bool:
            earlier = node.index < mean.index or node not in model.written
            return node in self.labels and (earlier or not node.target.estimated)

        return [
            term
            for term in terms
            if all(model.measurable(item, term.mean.given) for item in mean.given)
            and all(model.implies(_tests(term.weight), test) for test in mean.event)
            and all(available(node) for node in means([term.weight]) if node.given)
        ]

    @cached_property
    def targets(self) -> dict[Mean, Node]:
        """What each regression is fitted to."""
        return {
            mean: self.model.graph.add(
                mean.target, *(t.value for t in self.corrections.get(mean, ()))
            )
            for mean in self.regressions
        }

    @cached_property
    def inputs(self) -> dict[Mean, list[Mean]]:
        """The regressions that each one's target is built from, in an order they can be fitted in."""

        def nearest(root: Node) -> list[Mean]:
            found = walk([root], lambda node: isinstance(node, Mean) and bool(node.given))
            return [node for node in found if isinstance(node, Mean) and node.given]

        inputs = {mean: nearest(target) for mean, target in self.targets.items()}
        return {mean: inputs[mean] for mean in TopologicalSorter(inputs).static_order()}

    @cached_property
    def families(self) -> dict[Mean, int]:
        """Regressions of one target on the same covariates, in events that exclude each other."""
        groups: list[list[Mean]] = []
        alike: dict[tuple[Node, frozenset[Node]], list[list[Mean]]] = defaultdict(list)
        for mean in self.regressions:
            candidates = alike[mean.target, frozenset(mean.given)]
            for group in candidates:
                if not any(possible(mean.event + other.event) for other in group):
                    group.append(mean)
                    break
            else:
                groups.append([mean])
                candidates.append(groups[-1])
        return {mean: number for number, group in enumerate(groups) for mean in group}

    @cached_property
    def restrictions(self) -> Tests:
        return frozenset(test for mean in self.regressions for test in mean.event)

    @cached_property
    def divisors(self) -> list[Divisor]:
        stakes: dict[Node, dict[Tests, None]] = defaultdict(dict)
        probabilities = {node: found for node in self.nodes if (found := self._probability(node))}
        for node in self.nodes:
            shown = [(b, p) for b, p in factors(node) if b in probabilities]
            for base, power in shown:
                mean, event = probabilities[base]
                if power < 0 and _tests(event) <= self.restrictions:
                    # An odds such as (1 - g) / g is needed only among the units of its numerator.
                    above = (probabilities[b] for b, p in shown if p > 0)
                    odds = [e for m, e in above if (m.given, m.event) == (mean.given, mean.event)]
                    tests = self.guards[node] | _tests(node)
                    known = frozenset(t for t in tests if self.model.measurable(t, mean.given))
                    stakes[base][known.union(*map(_tests, odds[:1]))] = None
        return [
            Divisor(probabilities[b][0], b not in self.labels, probabilities[b][1], tuple(found))
            for b, found in stakes.items()
        ]

    def _probability(self, node: Node) -> tuple[Mean, Node] | None:
        """The regression and the event, if the node is the conditional probability of one."""
        mean = complement(node) or node
        if not isinstance(mean, Mean) or not mean.given or not is_binary(mean.target):
            return None
        return mean, mean.target if mean is node else self.model.graph.negate(mean.target)

    @cached_property
    def curved(self) -> bool:
        """Whether an error in a regression enters squared, which no other regression can offset."""
        return any(
            mean.given and mean in surface(c)
            for expansion in self.marginals.values()
            for mean, c in expansion.sensitivities.items()
        )


def _tests(node: Node) -> Tests:
    return frozenset(
        base
        for base, power in factors(node)
        if isinstance(base, Indicator) and power > 0 and not base.estimated
    )
