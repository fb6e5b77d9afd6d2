"""The sizes at which funcgrad changes strategy. Lower them to take small programs down the paths
of large ones."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar


@dataclasses.dataclass(frozen=True)
class Options:
    # Tracing: a function is warned of, and then refused, when it records so many operations.
    many_operations: int = 50_000
    most_operations: int = 250_000
    most_paths: int = 256  # runs that return, where the sides of a branch cannot be joined
    most_kept_programs: int = 128  # by one jitted function

    # Without jit, a program within these limits is replayed on later calls.
    most_replayed_operations: int = 4000
    most_replayed_bytes: int = 2**24  # of the copies that are kept for one function
    most_interpreted_work: int = 100_000  # operations; a `scan` that takes more is compiled
    # From so many elements, a copy for each update costs more than avoiding it does.
    least_updated_in_place: int = 2**15

    # A Python loop is unrolled if that takes no more operations than this
    most_unrolled: int = 256  # under jit, where short loops fuse with what is around them
    most_interpreted: int = 3000  # without jit, where a rolled loop has to be compiled
    most_plain: int = 100_000  # if it reads no traced value, so that its results stay plain

    fewest_regrouped_parts: int = 32  # of a sparse matrix's entries, to become array code

    # Arrays whose lengths only the run will know
    longest_padded_axis: int = 16  # along one that may be longer, a loop visits just those in use
    largest_recipe: int = 48  # operations that each use of an element may repeat

    # Loops whose steps are independent become array code.
    fewest_independent_steps: int = 2
    cheap_branch: int = 200  # operations; every step runs all sides of such a branch
    largest_independent_array: int = 2**21  # elements; a loop that needs more runs in chunks

    # Reverse mode runs a loop twice if that spares so many taped reads of each element of a carry.
    fewest_final_reads: int = 16

    # Jacobians take several passes if one would need more memory than both of the first two.
    jacobian_bytes: int = 2**26
    jacobian_overhead: int = 12  # times the result
    most_sparse_batch: int = 2**24  # elements of an array that holds several colours

    # Lowering
    recompute_limit: int = 24  # an expression that costs more is stored, not recomputed
    unroll_budget: int = 8000  # instructions
    shortest_matmul_side: int = 12  # a thinner product is bound by memory, and gains more by fusion
    fewest_matmul_products: int = 16**3

    # Scheduling. LLVM's time grows faster than a block's length, hence the first two.
    largest_nest: int = 3000  # expressions
    longest_function: int = 6000  # expressions
    least_tiled_work: int = 300_000  # instructions, a few microseconds' worth in vectors
    tile_work: int = 150_000
    cache_bytes: int = 2**20  # that a thread can keep close at hand
    shortest_stream: int = 8  # a loop that cannot take so many steps is not vectorised
    partial_cost: int = 96  # the work that makes each element of a tile's partial result pay


_current = ContextVar("options", default=Options())  # noqa: B039 (it is frozen)


def current_options() -> Options:
    return _current.get()


@contextlib.contextmanager
def using_options(**changes: int) -> Iterator[None]:
    """Change options for what is traced or compiled inside. A `jit` keeps what it has compiled."""
    token = _current.set(dataclasses.replace(current_options(), **changes))
    try:
        yield
    finally:
        _current.reset(token)
