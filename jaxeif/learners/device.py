"""Shapes that recur, so that compiled code is reused whatever the size of the data."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxeif.learners.covariates import Singles


def on_accelerator() -> bool:
    """Whether JAX computes somewhere other than the host."""
    return jax.default_backend() != "cpu"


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
