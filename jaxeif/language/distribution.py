"""The `P` that an estimand receives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeif.errors import EstimandError
from jaxeif.graph.nodes import Array, Node


class Distribution(ABC):
    """A distribution of units. Variables are float JAX arrays with one value per unit."""

    def __getitem__(self, names: str | Sequence[str]) -> Any:
        """One variable, or a tuple of them."""
        if isinstance(names, str):
            return self._variable(names)
        if not isinstance(names, tuple | list) or not all(isinstance(n, str) for n in names):
            raise EstimandError(f"Variables are named by strings, as in P['Y'], not by {names!r}.")
        return tuple(self._variable(name) for name in names)

    def E(self, f: Array, given: Any = (), name: str | None = None) -> Array:
        """The mean of `f`: one number, or one per unit if `given` holds a variable.

        `given` is one item or a list. A variable is conditioned on, and a boolean array is an
        event to restrict to. `name` labels the regression. `f` may have more axes after the units'.
        """
        values = _array(f, "The first argument of P.E").astype(float)
        if values.ndim == 0:
            values = jnp.broadcast_to(values, self._size)
        if len(values) != self._size:
            raise EstimandError(
                "P.E needs one value per unit along the first axis. Build its argument from "
                "variables, elementwise, and stack several of them with axis=1."
            )
        items = [_array(item, "An item of `given`") for item in _flatten(given)]
        if any(item.shape != (self._size,) for item in items):
            raise EstimandError(
                "Each item of `given` needs one value per unit: a variable such as P['W'], or an "
                "event such as P['A'] == 1. Put several in a list."
            )
        variables = [item.astype(float) for item in items if item.dtype != bool]
        return self._mean(values, variables, [item for item in items if item.dtype == bool], name)

    def Pr(self, event: Array, given: Any = (), name: str | None = None) -> Array:
        """The probability of an event, which is the mean of its indicator."""
        if _array(event, "The event of P.Pr").dtype != bool:
            raise EstimandError(
                "P.Pr takes an event, such as A == 1, but got numbers. Compare them, or use P.E."
            )
        return self.E(event, given, name)

    def observed(self, name: str) -> Array:
        """The event that a variable is not missing."""
        return ~jnp.isnan(self[name])

    @property
    @abstractmethod
    def probs(self) -> Array:
        """The mass of each atom. A mapping that uses it can be checked, but not derived."""

    @abstractmethod
    def evaluate(self, nodes: Sequence[Node]) -> list[Array]:
        """The value of graph nodes at each unit. A derived formula calls this."""

    @property
    @abstractmethod
    def _size(self) -> int: ...

    @abstractmethod
    def _variable(self, name: str) -> Array: ...

    @abstractmethod
    def _mean(
        self, values: Array, variables: list[Array], events: list[Array], name: str | None
    ) -> Array: ...


Estimand = Callable[[Any], Any]
"""A function of a `Distribution` that returns a number, a vector or a dict of them."""


def _flatten(given: Any) -> Iterator[Any]:
    if isinstance(given, list | tuple):
        for item in given:
            yield from _flatten(item)
    elif given is not None:
        yield given


def _array(value: Any, role: str) -> jax.Array:
    if isinstance(value, bool | np.bool_):
        raise EstimandError(
            f"{role} is the Python value {value}, which is what comparing a variable with text "
            "gives. Variables are numbers: write A == 1, and code the labels with "
            "levels={'A': ['no', 'yes']}."
        )
    if isinstance(value, str):
        raise EstimandError(f"{role} is the string {value!r}. Write P[{value!r}].")
    return value if isinstance(value, jax.Array) else jnp.asarray(value)
