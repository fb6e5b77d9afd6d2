"""SciPy's sparse matrices inside a trace: a fixed layout, with entries that may be traced."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ... import primitives as p
from ... import tree
from ...ir import ArrayType, Operand
from .array import TracedArray
from .conversion import as_traced, to_operand
from .errors import located, refusal
from .operands import convert, elementwise

_FIX = "Do that outside the transformed function, or convert the matrix with .toarray()."


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's sparse arrays or matrices."""
    module = sys.modules.get("scipy.sparse")
    return hasattr(module, "issparse") and bool(module.issparse(value))  # type: ignore[union-attr]


class Layout:
    """Where the entries of a canonical CSR matrix are. Equal layouts share a compiled kernel."""

    def __init__(self, matrix: Any) -> None:
        self.kind, self.shape = type(matrix), matrix.shape
        self.indptr, self.indices = matrix.indptr.copy(), matrix.indices.copy()
        self._attributes = {**vars(matrix), "data": None, "indices": None, "indptr": None}

    def __hash__(self) -> int:
        return hash((self.shape, len(self.indices)))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Layout)
            and (self.kind, self.shape) == (other.kind, other.shape)
            and np.array_equal(self.indptr, other.indptr)
            and np.array_equal(self.indices, other.indices)
        )

    def coordinates(self) -> tuple[Any, Any]:
        lengths = np.diff(self.indptr)
        rows = np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)
        return rows, self.indices.astype(np.int64)

    def holding(self, data: Any) -> Any:
        """A traced matrix for traced entries, and else SciPy's, which shares nothing with us."""
        if getattr(data, "shape", self.indices.shape) != self.indices.shape:
            raise refusal(
                "sparse matrices cannot be stacked, as vmap, scan or a dense Jacobian would have "
                "them. Return .data or .toarray() instead."
            )
        if not isinstance(data, np.ndarray):
            return TracedSparse(self, data)
        matrix = object.__new__(self.kind)  # its constructor would check every index again
        indptr, indices = self.indptr.copy(), self.indices.copy()
        vars(matrix).update(self._attributes, data=data, indices=indices, indptr=indptr)
        return matrix


def as_traced_sparse(matrix: Any) -> TracedSparse:
    """A sparse matrix of any format as a layout and its entries."""
    if isinstance(matrix, TracedSparse):
        return matrix
    if matrix.ndim != 2:
        raise refusal(f"a sparse array must have two axes here, not {matrix.ndim}. Reshape it.")
    compressed = matrix.tocsr()
    if not compressed.has_canonical_format:
        compressed = compressed.copy()
        compressed.sum_duplicates()
    return TracedSparse(Layout(compressed), compressed.data)


class TracedSparse:
    """Stands for a sparse matrix that is an argument, a derivative, or a factor of a tracer."""

    __array_ufunc__ = None  # so that arrays, traced or not, leave their operators to us

    def __init__(self, layout: Layout, data: Any) -> None:
        self.layout, self.data = layout, data

    shape = property(lambda self: self.layout.shape)
    dtype = property(lambda self: self.data.dtype)
    nnz = property(lambda self: len(self.data))
    ndim = 2

    def _times(self, other: Any, *, on_left: bool) -> TracedArray:
        """The product with a vector or a matrix: a gather, and a scatter that adds."""
        if is_sparse(other) or isinstance(other, TracedSparse):
            raise refusal("two sparse matrices cannot be multiplied here. Write A @ (B @ x).")
        x, entries = to_operand(other), to_operand(self.data)
        written, read = self.layout.coordinates()[:: 1 if on_left else -1]
        length, inner = self.shape[:: 1 if on_left else -1]
        if x.ndim not in (1, 2) or x.shape[0 if on_left else -1] != inner:
            shapes = (self.shape, x.shape)[:: 1 if on_left else -1]
            raise located(ValueError(f"matmul: dimension mismatch of {shapes[0]} and {shapes[1]}"))
        dtype = np.result_type(entries.dtype, x.dtype)
        working = np.dtype(np.int64) if dtype.kind == "b" else dtype
        x = convert(x if on_left else _transposed(x), working)
        result: Operand = p.zeros(ArrayType((length, *x.shape[1:]), working))
        if entries.size:
            column = convert(entries, working)
            column = p.reshape(column, (entries.size, *[1] * (x.ndim - 1)))
            terms = elementwise(np.multiply, column, p.gather(x, [read], (0,)))
            result = p.scatter(result, terms, [written], (0,), "add")
        return TracedArray.holding(convert(result if on_left else _transposed(result), dtype))

    def __matmul__(self, other: Any) -> TracedArray:
        return self._times(other, on_left=True)

    def __rmatmul__(self, other: Any) -> TracedArray:
        return self._times(other, on_left=False)

    def dot(self, other: Any) -> Any:
        return self @ other if getattr(other, "ndim", np.iterable(other)) else self * other

    def _star(self, other: Any, *, on_left: bool) -> Any:
        if not getattr(other, "ndim", np.iterable(other)):
            return TracedSparse(self.layout, as_traced(self.data) * other)
        if self.layout.kind.__name__.endswith("_matrix"):
            return self._times(other, on_left=on_left)
        raise refusal(
            "* on a sparse array is elementwise, which is not traced. For a product use @."
        )

    def __mul__(self, other: Any) -> Any:
        return self._star(other, on_left=True)

    def __rmul__(self, other: Any) -> Any:
        return self._star(other, on_left=False)

    def __truediv__(self, other: Any) -> TracedSparse:
        if getattr(other, "ndim", np.iterable(other)):
            raise refusal(f"a traced sparse matrix can be divided only by a scalar. {_FIX}")
        return TracedSparse(self.layout, as_traced(self.data) / other)

    def __neg__(self) -> TracedSparse:
        return TracedSparse(self.layout, -self.data)

    def _unsupported(self, *_: Any) -> Any:
        raise refusal(f"a traced sparse matrix takes only products, .T and .toarray(). {_FIX}")

    __add__ = __radd__ = __sub__ = __rsub__ = __getitem__ = __pow__ = __array__ = _unsupported

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.layout.kind, name):
            raise AttributeError(f"'TracedSparse' object has no attribute {name!r}")
        raise located(AttributeError(f"{name} is not supported on a traced sparse matrix. {_FIX}"))

    def transpose(self) -> TracedSparse:
        order = self.layout.holding(np.arange(self.nnz)).T.tocsr()
        return TracedSparse(Layout(order), as_traced(self.data)[order.data])

    T = property(transpose)

    def tocsr(self) -> TracedSparse:
        return self

    def toarray(self) -> TracedArray:
        entries = to_operand(self.data)
        blank = p.zeros(ArrayType(self.shape, entries.dtype))
        return TracedArray.holding(p.scatter(blank, entries, self.layout.coordinates(), (0, 1)))

    def __repr__(self) -> str:
        return f"TracedSparse({ArrayType(self.shape, self.dtype)}, {self.nnz} entries)"


def _transposed(x: Operand) -> Operand:
    return p.transpose(x, range(x.ndim)[::-1])


tree.register(
    TracedSparse, lambda matrix: ([matrix.data], matrix.layout), lambda at, xs: at.holding(*xs)
)
