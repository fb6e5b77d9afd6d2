"""The array that users' code sees. Its operations are dispatched to NumPy's overrides."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...ir import (
    Operand,
    Trace,
    Var,
    current_trace,
    has_derivative,
)
from ...ir.dims import Shape
from ...ir.dtypes import is_complex
from ...primitives import stop_gradient
from .constants import Constant
from .errors import UnhashableError, located, refusal
from .exact_floats import round_float
from .flat import Flat
from .mixed_numbers import PYTHON_SCALARS, Choice, Choices, follow_operator
from .mixed_uses import follow_operands
from .overrides import Function, dispatch
from .paths import need_arrays
from .python_numbers import check_operator, exact_quotient, for_power, is_users_operator
from .showing import repr_of, text_of
from .storage import Part, Storage
from .values import decide, known_value, released_value, value_if_known
from .views import Parent, View

_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_KEEP_BOOL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
_INTEGER_FIX = (
    "Compute it from shapes and Python ints, or index with an integer array. In place of the "
    "length of x[mask], keep the shape fixed with np.where(mask, x, 0)."
)


def is_weak(leaf: Any) -> bool:
    """Whether it is a Python scalar, traced or not, and so yields to the dtype that it meets."""
    return leaf.weak if isinstance(leaf, TracedArray) else type(leaf) in PYTHON_SCALARS


def plain_type(value: TracedArray) -> type:
    """The type that the value would have without tracing."""
    if not value.is_scalar:
        return np.ndarray
    return type(value.dtype.type(0).item()) if value.weak else value.dtype.type


def choices_of(value: Any) -> Choices:
    if not isinstance(value, TracedArray):
        return Choices(frozenset([Choice.of(value)]))
    return value.choices or Choices(frozenset([Choice(plain_type(value))]))


def _is_mixed(value: Any) -> bool:
    return type(value) is TracedArray and value.choices is not None and value.choices.is_mixed


def _operate(ufunc: np.ufunc, *inputs: Any) -> Any:
    """Apply a Python operator. Unlike a ufunc, it takes Python scalars to Python scalars."""
    follow_operands(ufunc, inputs)
    is_pythons = all(map(is_weak, inputs))
    result = _operate_on_python_scalars(ufunc, inputs) if is_pythons else dispatch(ufunc, *inputs)
    if any(map(_is_mixed, inputs)) and is_users_operator():
        results = result if isinstance(result, tuple) else (result,)
        if type(results[0]) is TracedArray and results[0].is_scalar:
            follow_operator(ufunc, inputs, [choices_of(x) for x in inputs], results)
    return result


def _operate_on_python_scalars(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    if ufunc in _ORDERINGS and any(map(np.iscomplexobj, inputs)):
        raise located(TypeError("Python's complex numbers have no order"))
    if ufunc is np.invert and inputs[0].dtype == bool and is_users_operator():
        return _inverted_bool(inputs[0])
    if ufunc not in _KEEP_BOOL:
        counts = (isinstance(x, TracedArray) and x.dtype == bool for x in inputs)
        inputs = tuple(x.astype(int) if n else x for x, n in zip(inputs, counts, strict=True))
    if ufunc is np.power:
        inputs = for_power(*inputs)
    result = dispatch(ufunc, *inputs)
    check_operator(ufunc, inputs, result)
    if ufunc is np.divide:
        result = exact_quotient(inputs[0], inputs[1], result)
    for each in result if isinstance(result, tuple) else (result,):
        each.weak = True
    return result


def _inverted_bool(flag: TracedArray) -> int:
    """Python gives -1 or -2, which is seldom meant, and would keep a `while_loop` from ending."""
    if (value := value_if_known(flag.operand)) is None:
        raise refusal("~ of a Python bool is -1 or -2. Write `not b` or np.logical_not(b).")
    return -1 - int(value)


def _binary(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedArray, other: Any) -> Any:
        if not isinstance(other, TracedArray | float | int | complex):
            if getattr(other, "__array_ufunc__", True) is None:
                return NotImplemented
            repeats = ufunc is np.multiply and self.is_scalar and not has_derivative(self.dtype)
            if repeats and isinstance(other, list | tuple | str):
                return other * int(self)
            if ufunc in (np.equal, np.not_equal) and (other is None or isinstance(other, str)):
                differs = ufunc is np.not_equal
                return np.full(self.shape, differs) if self.shape else differs
        return _operate(ufunc, other, self) if reflected else _operate(ufunc, self, other)

    return method


def _arithmetic(ufunc: np.ufunc) -> tuple[Callable[..., Any], ...]:
    def in_place(self: TracedArray, other: Any) -> Any:
        if not self.ndim and (not self.is_scalar or np.ndarray in choices_of(self).kinds):
            need_arrays()  # a join of it with a scalar is a copy
        return NotImplemented if self.is_scalar else dispatch(ufunc, self, other, out=(self,))

    return _binary(ufunc), _binary(ufunc, reflected=True), in_place


def _unary(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self: _operate(ufunc, self)


def _method(function: Function) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: dispatch(function, self, *args, **kwargs)


class TracedArray:
    """Stands for an ndarray or a scalar while a function is traced, and records what it does.

    >>> from funcgrad.ir import ArrayType, Trace
    >>> with Trace() as trace:
    ...     x = TracedArray.holding(trace.new_input(ArrayType((3,), np.dtype(float))))
    ...     print(np.sin(x)[1:])
    TracedArray(f64[2])
    """

    __slots__ = ("_cached", "choices", "is_scalar", "readonly", "storage", "view", "weak", "wide")

    __pandas_priority__ = 5000  # above a DataFrame's, so that pandas leaves operators to us

    def __init__(self, storage: Storage, view: View | None = None, readonly: bool = False) -> None:
        self.storage, self.view, self.readonly = storage, view, readonly
        self.is_scalar = self.weak = False  # a scalar is immutable, unlike an array of rank 0
        self.choices: Choices | None = None  # if it may be one of several objects
        self.wide: Operand | None = None  # for a narrow float that may be one of Python's
        self._cached: tuple[Operand, Trace | None, Operand] | None = None

    @staticmethod
    def holding(operand: Operand) -> TracedArray:
        """A new array or, at rank 0, a scalar: what most of NumPy's functions return."""
        result = TracedArray(Storage(operand))
        result.is_scalar = not operand.shape
        return result

    @property
    def operand(self) -> Operand:
        """The value as of now."""
        base = self.storage.value
        if self.view is None:
            return base
        cached, trace = self._cached, current_trace()
        if cached is None or cached[0] is not base or cached[1] is not trace:
            cached = self._cached = base, trace, self.view.read(base)
        return cached[2]

    @property
    def full_view(self) -> View:
        return self.view or View.of(Parent(self.shape))

    def viewed(self, view: View, *, readonly: bool = False) -> TracedArray:
        """Another view of our storage. A scalar has no views, so it gives a copy."""
        storage = Storage(self.operand) if self.is_scalar else self.storage
        return TracedArray(storage, view, readonly or self.readonly)

    def part(self, which: int) -> TracedArray:
        """The real (0) or the imaginary (1) part of a complex array, as a view."""
        if not self.is_scalar:
            return TracedArray(Part(self.storage, which), self.view, self.readonly)
        result = TracedArray.holding(Part(self.storage, which).value)
        result.weak = self.weak
        return result

    def _set_part(self, which: int, values: Any) -> None:
        if self.is_scalar:
            raise located(AttributeError("the parts of a scalar are not writable"))
        if which and not is_complex(self.dtype):
            raise located(TypeError("array does not have imaginary part to set"))
        (self.imag if which else self.real)[...] = values

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements lie side by side, given that its storage is in C order."""
        return self.full_view.is_contiguous and (self.size < 2 or type(self.storage) is not Part)

    def require_writable(self) -> None:
        if self.is_scalar:
            raise TypeError(f"a {self.dtype} scalar does not support assignment")
        if self.readonly:
            raise ValueError("assignment destination is read-only")
        self.storage.require_writable()

    def assign(self, values: Operand) -> None:
        """Overwrite every element with values of our shape and dtype."""
        self.require_writable()
        base = self.storage.value
        self.storage.replace(values if self.view is None else self.view.write(base, values))

    @property
    def shape(self) -> Shape:
        return self.storage.value.shape if self.view is None else self.view.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise refusal("the shape of a traced array cannot be set. Write x = x.reshape(shape).")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))  # noqa: N815 (NumPy's name)
    real = property(_method(np.real), lambda self, values: self._set_part(0, values))
    imag = property(_method(np.imag), lambda self, values: self._set_part(1, values))
    flat = property(lambda self: Flat(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        follow_operands(function, inputs)
        return dispatch(function, *inputs, **kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, *args, **kwargs)

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __divmod__, __rdivmod__ = _binary(np.divmod), _binary(np.divmod, reflected=True)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __getitem__, __setitem__ = _method(operator.getitem), _method(operator.setitem)

    def __getattr__(self, name: str) -> Any:
        """A method is the NumPy function of its name, unless one is registered for it alone."""
        if self.weak and name in ("bit_length", "bit_count", "to_bytes", "is_integer"):
            is_float = has_derivative(self.dtype) and name == "is_integer"
            return (lambda: self % 1 == 0) if is_float else getattr(self.item(), name)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'TracedArray' object has no attribute {name!r}")
        method = getattr(np.ndarray, name)
        if not callable(method):
            raise located(AttributeError(f"ndarray.{name} is not supported on traced arrays"))
        function = getattr(np, name) if name in _SAME_AS_FUNCTION else method
        if name in ("conj", "conjugate") and self.weak:
            return lambda: _operate(np.conjugate, self)
        return lambda *args, **kwargs: dispatch(function, self, *args, **kwargs)

    def __copy__(self, memo: Any = None) -> TracedArray:
        return self if self.is_scalar else dispatch(np.copy, self)

    __deepcopy__ = __copy__

    def __reduce__(self) -> Any:
        raise refusal("a traced array cannot be pickled. Return it from the function first.")

    def __len__(self) -> int:
        if not self.shape:
            raise located(TypeError("len() of unsized object"))
        return self.shape[0]

    def __iter__(self) -> Iterator[TracedArray]:
        if not self.shape:
            raise located(TypeError("iteration over a 0-d array"))
        return (self[i] for i in range(self.shape[0]))

    def __contains__(self, value: Any) -> bool:
        return bool(dispatch(np.any, self == value))

    def __bool__(self) -> bool:
        if self.size != 1:
            message = f"The truth value of an array with {self.size} elements is ambiguous."
            raise located(ValueError(f"{message} Use a.any() or a.all()"))
        return decide(self.operand)

    def _number(self) -> Operand:
        if self.shape:
            raise located(TypeError("only 0-dimensional arrays can be converted to scalars"))
        return self.operand

    def _rounded(self, rounding: Callable[[Any], int]) -> int:
        return rounding(known_value(self._number(), "a Python int", _INTEGER_FIX).item())

    def __int__(self) -> int:
        return self._rounded(int)

    __trunc__ = __int__

    def __floor__(self) -> int:
        return self._rounded(math.floor)

    def __ceil__(self) -> int:
        return self._rounded(math.ceil)

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return self._rounded(round)
        if self.weak and self.dtype.kind == "f":
            result = round_float(TracedArray.holding(stop_gradient(self.operand)), int(ndigits))
        else:
            result = dispatch(np.round, self, ndigits)
        result.weak = self.weak
        return result

    def __index__(self) -> int:
        if has_derivative(self.dtype) or (self.dtype.kind == "b" and not self.weak):
            raise located(TypeError(f"a {self.dtype} value cannot be interpreted as an integer"))
        return int(self)

    def __hash__(self) -> int:
        if not self.is_scalar or has_derivative(self.dtype):
            problem = "a traced array or float cannot be a key of a dict, a set or a cache."
            raise refusal(problem, UnhashableError)
        return hash(int(self))

    def __float__(self) -> float:
        use = "conversion to a plain float"
        return float(released_value(self._number(), use))

    def __complex__(self) -> complex:
        return complex(released_value(self._number(), "conversion to a plain complex"))

    def item(self, *position: Any) -> Any:
        return released_value(self.operand, "item()").item(*position)

    def tolist(self) -> Any:
        return released_value(self.operand, "tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Constant:
        result = np.array(released_value(self.operand, "conversion to a plain ndarray"), dtype)
        result.flags.writeable = bool(copy)  # a write that was meant for us must not go unseen
        return result

    @property
    def is_live(self) -> bool:
        """Whether the traces that it belongs to are still being recorded."""
        pinned = () if self.view is None else self.view.pinned
        held = [self.storage.value, *(position for _, position in pinned)]
        return all(x.trace and x.trace.is_active for x in held if isinstance(x, Var))

    def shown(self, render: Callable[[Any], str]) -> str:
        """The text that `render` makes of the plain value."""
        return text_of(self, render)

    def __repr__(self) -> str:
        return repr_of(self)

    def __format__(self, spec: str) -> str:
        return self.shown(lambda value: format(value, spec))

    def __str__(self) -> str:
        return self.shown(str)


_SAME_AS_FUNCTION = frozenset(
    "all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean min "
    "nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var".split()
)
"""The methods whose arguments and meaning are those of the function with the same name."""
