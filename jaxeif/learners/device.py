"""Few and quick compilations: shapes that recur, and the compiler's settings."""

from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from jaxeif.learners.covariates import Singles

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CPU_OPTIONS: dict[str, Any] = {}


def on_accelerator() -> bool:
    """Whether JAX computes somewhere other than the host."""
    return jax.default_backend() != "cpu"


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`jax.jit`, set up on first use so that importing starts no backend."""

    @cache
    def jitted() -> Callable[Arguments, Result]:
        return jax.jit(function, compiler_options=None if on_accelerator() else CPU_OPTIONS)

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return jitted()(*arguments, **keywords)

    return call


def round_up(size: int, per_doubling: int) -> int:
    """The next of a sparse set of sizes, so that like data share compiled code."""
    step = max(1, (1 << (size - 1).bit_length()) // (2 * per_doubling))
    return -(-size // step) * step


def block_size(rows: int) -> int:
    """Rows per call of a compiled function. On a CPU, a block should stay in the cache."""
    return min(round_up(max(rows, 256), 4), 65_536 if on_accelerator() else 4096)


def in_blocks(array: NDArray[Any], size: int) -> Iterator[Singles]:
    """Pieces along the last axis, the last one padded with zeros."""
    for start in range(0, array.shape[-1], size):
        piece = array[..., start : start + size]
        block = np.zeros((*array.shape[:-1], size), np.float32)
        block[..., : piece.shape[-1]] = piece
        yield block
