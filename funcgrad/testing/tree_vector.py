"""The floats of a tree as one float64 vector, with a name for each position.

A complex number takes two positions, for its real and its imaginary part.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import tree
from ..frontend.staging.boundary import is_array, opened, parts_like
from ..frontend.tracer import TracedArray
from ..frontend.tracer.labelled import is_labelled
from ..ir import has_derivative
from ..ir.dtypes import complex_dtype, is_complex, real_dtype

Vector: TypeAlias = np.ndarray[Any, Any]


def is_float(leaf: Any) -> bool:
    """Whether a leaf, traced or not, holds real or complex floating-point numbers."""
    if not is_array(leaf):
        return False
    return has_derivative((leaf if hasattr(leaf, "dtype") else np.asarray(leaf)).dtype)


def _opened(value: Any) -> Any:
    return opened(value) if any(map(is_labelled, tree.leaves(value))) else value


def float_leaves(value: Any) -> list[Any]:
    return [leaf for leaf in tree.leaves(_opened(value)) if is_float(leaf)]


def ints_as_floats(value: Any) -> Any:
    """Python ints are differentiated as floats, as they are by `grad`."""
    return tree.map(lambda leaf: float(leaf) if type(leaf) is int else leaf, value)


def to_vector(arrays: Sequence[Any]) -> Vector:
    flat = (x.view(real_dtype(x.dtype)) for x in map(np.ravel, arrays))
    return np.concatenate([np.zeros(0), *flat], dtype=np.float64)


def conjugated(leaves: Sequence[Any]) -> list[Any]:
    """Between cotangents and the gradients in the real and imaginary parts."""
    return [np.conjugate(leaf) if np.iscomplexobj(leaf) else leaf for leaf in leaves]


class TreeVector:
    """Where the floats of a tree lie in a vector. Its other leaves stay as they are."""

    def __init__(self, value: Any, root: str) -> None:
        self._leaves, self.structure = tree.flatten(_opened(value))
        self._positions = [k for k, leaf in enumerate(self._leaves) if is_float(leaf)]
        paths = self.structure.paths(root)
        self.paths = [paths[k] for k in self._positions]
        self._examples = [self._leaves[k] for k in self._positions]
        arrays = [np.asarray(leaf) for leaf in self._examples]
        self.shapes = [array.shape for array in arrays]
        self.dtypes = [real_dtype(array.dtype) for array in arrays]
        self.is_complex = [is_complex(array.dtype) for array in arrays]
        sizes = (
            array.nbytes // dtype.itemsize for array, dtype in zip(arrays, self.dtypes, strict=True)
        )
        self._starts = np.cumsum([0, *sizes]).tolist()
        self.vector = to_vector(arrays)

    @property
    def epsilon(self) -> float:
        """The relative spacing of the narrowest float."""
        return max(float(np.finfo(dtype).eps) for dtype in [np.dtype(np.float64), *self.dtypes])

    def pieces(self, vector: Vector) -> list[Vector]:
        return [vector[start:stop] for start, stop in itertools.pairwise(self._starts)]

    def floats_of(self, other: Any, root: str) -> list[Any]:
        """What another tree has in the place of each float leaf."""
        kind = self.structure.kind
        is_sequence = type(other) in (tuple, list) or getattr(other, "ndim", 0) > 0
        if kind in (tuple, list) and is_sequence:
            other = kind(other)
        subtrees = parts_like(self.structure, other, root)
        return [subtrees[k] for k in self._positions]

    def floats_in(self, other: Any) -> list[Any]:
        """The floats of another tree, with the Python ints that stand where this one has floats."""
        leaves = enumerate(tree.leaves(_opened(other)))
        floats = float_leaves([ints_as_floats(x) if k in self._positions else x for k, x in leaves])
        # Under jit, what NumPy makes real by its values, such as eigenvalues, stays complex.
        pairs = itertools.zip_longest(floats, self.is_complex[: len(floats)])
        return [x.real if isinstance(x, TracedArray) and not flag else x for x, flag in pairs]

    def split(self, vector: Vector) -> list[Any]:
        """Fresh leaves with a vector's values, each of its original's kind, shape and dtype."""
        leaves = []
        for k, (example, piece) in enumerate(zip(self._examples, self.pieces(vector), strict=True)):
            array = piece.astype(self.dtypes[k])
            array = array.view(complex_dtype(array.dtype)) if self.is_complex[k] else array
            array = array.reshape(self.shapes[k])
            kind: Any = type(example)
            leaves.append(kind(array) if np.isscalar(example) else array)
        return leaves

    def fill(self, floats: Sequence[Any]) -> Any:
        """The tree, with other leaves in the place of its floats."""
        given = dict(zip(self._positions, floats, strict=True))
        return tree.unflatten(self.structure, [given.get(k, x) for k, x in enumerate(self._leaves)])

    def leaf_at(self, position: int) -> int:
        return int(np.searchsorted(self._starts, position, side="right")) - 1

    def name(self, position: int) -> str:
        """A position, as Python would reach it: `args[0]['w'][2, 1]`."""
        leaf = self.leaf_at(position)
        offset, part = position - self._starts[leaf], ""
        if self.is_complex[leaf]:
            offset, part = offset // 2, (".real", ".imag")[offset % 2]
        index = np.unravel_index(offset, self.shapes[leaf])
        return self.paths[leaf] + (f"[{', '.join(map(str, index))}]" if index else "") + part
