"""Formulas: sums of terms, each term a product of a few gates, each gate a curve in one input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxeif.learners.covariates import Singles
from jaxeif.learners.task import Floats

MAX_GATES = 3
DIRECTIONS = 3
PIECE = 24  # terms evaluated in one call

# The inputs that every formula has.
CONSTANT = 0
SCRATCH = 1  # zero, unless borrowed for a while
GUIDE = 2  # the fitted index of another regression, if there is one


class Gate(NamedTuple):
    """`1 + tanh(sharpness * (x - knot))`, times `x - knot` if sloped.

    That one form is a line, a smooth curve, a hinge or a step, by its parameters.
    """

    input: int
    knot: float = 0.0
    sharpness: float = 0.0
    sloped: bool = True


Term = tuple[Gate, ...]  # the empty product is one, and marks a free slot
Packed = tuple[Singles, Singles, Singles]


class Formula(NamedTuple):
    """An index that is linear in its columns: the inputs, the directions, and then the terms.

    A direction is a weighted sum of inputs, which gates may read as one more input.
    """

    directions: Floats  # (DIRECTIONS, inputs)
    terms: tuple[Term, ...]
    coefficients: Floats

    @classmethod
    def empty(cls, width: int, slots: int) -> "Formula":
        """Zero everywhere, with free slots for terms."""
        columns = width + DIRECTIONS + slots
        return cls(np.zeros((DIRECTIONS, width)), ((),) * slots, np.zeros(columns))

    @property
    def width(self) -> int:
        """The number of inputs, which is the column of the first direction."""
        return int(self.directions.shape[1])

    @property
    def first_term(self) -> int:
        """The column of the first term."""
        return self.width + DIRECTIONS

    @property
    def room(self) -> int:
        """How many terms an extension adds. It is fixed, so that all extensions share code."""
        return min(max(64, 2 * self.width), 256)

    def term_at(self, column: int) -> Term:
        """Any column as a term."""
        if column >= self.first_term:
            return self.terms[column - self.first_term]
        return () if column == CONSTANT else (Gate(column),)

    def with_terms(self, terms: dict[int, Term]) -> "Formula":
        """With other terms in some columns."""
        table = enumerate(self.terms, self.first_term)
        return self._replace(terms=tuple(terms.get(column, term) for column, term in table))

    def extended(self, terms: Sequence[Term]) -> "Formula":
        """The same index, with up to `room` more terms whose coefficients are zero."""
        more = (*terms, *[()] * self.room)[: self.room]
        coefficients = np.append(self.coefficients, np.zeros(self.room))
        return Formula(self.directions, self.terms + more, coefficients)

    def pieces(self) -> list[Packed]:
        """Formulas of one small size that sum to this one, without its idle terms."""
        lines, slopes = np.split(self.coefficients, [self.first_term])
        active = np.flatnonzero(slopes)
        pieces = []
        for start in range(0, max(len(active), 1), PIECE):
            part = active[start : start + PIECE]
            terms = (*(self.terms[slot] for slot in part), *[()] * (PIECE - len(part)))
            coefficients = np.concatenate(
                [lines * (start == 0), slopes[part], np.zeros(PIECE - len(part))]
            )
            pieces.append(Formula(self.directions, terms, coefficients).packed())
        return pieces

    def packed(self) -> Packed:
        """The fields as arrays for a compiled function."""
        return self.directions.astype("f"), pack(self.terms), self.coefficients.astype("f")


def pack(terms: Sequence[Term]) -> Singles:
    """(terms, MAX_GATES, fields of a gate). A gate of zeros equals one."""
    table = np.zeros((len(terms), MAX_GATES, len(Gate._fields)), np.float32)
    for place, term in enumerate(terms):
        if term:
            table[place, : len(term)] = term
    return table


def with_gate(term: Term, place: int, gate: Gate) -> Term:
    """The term with another gate in one place."""
    return (*term[:place], gate, *term[place + 1 :])


def without_gate(term: Term, place: int) -> Term:
    """The product of the term's other gates."""
    return term[:place] + term[place + 1 :]
