"""A kernel as a function that `@njit` code can call.

The kernel is called at its address. That makes Numba refuse to cache a caller on disk, rightly,
since its cache would not notice a changed kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic
from numba.np import numpy_support

from ..compiler.llvm.calls import PYTHON_RAISED
from ..compiler.lower.arrays import row_major
from ..compiler.target import CACHE_LINE
from ..ir import ArrayType, Failure, is_real_float
from .kernel import Kernel
from .slots import Slot

_INT32, _INT64, _POINTER = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()

_pinned: list[Any] = []  # Numba never frees the code that holds their addresses


def numba_function(kernel: Kernel, name: str, arguments: tuple[Any, ...], result: Any) -> Any:
    """`arguments` and `result` are nested tuples of `Slot`s and `None`."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise RuntimeError(
            "to_numba needs Numba's compiler, which NUMBA_DISABLE_JIT turns off. Unset it, or call "
            f"the jitted {name} itself: your @njit functions are plain Python now."
        )
    kernel = kernel.complete
    native = kernel.load()
    _pinned.append((native, kernel.constants))
    failures = list(kernel.assembly.failures)  # a call's own are appended as it is compiled
    address, result_type = native.address, _numba_type(result)

    def run(typing_context: Any, given: Any) -> Any:
        _check_type(name, "args", arguments, given)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            call = _CallWriter(context, builder, name, failures)
            slots = list(call.leaves(arguments, given, values[0]))
            returned = call.run(kernel, address, slots, result)
            return context.make_tuple(builder, signature.return_type, returned)

        return types.Tuple([types.int32, result_type])(given), emit

    def fail(typing_context: Any, status: Any) -> Any:
        return types.none(status), functools.partial(_emit_raise, failures)

    run_natively: Any = intrinsic(run)
    raise_natively: Any = intrinsic(fail)

    def function(*args: Any) -> Any:
        status, returned = run_natively(args)
        if not status:
            return returned
        raise_natively(status)
        raise AssertionError  # tells Numba that no array is live above, or it would leak

    function.__name__ = function.__qualname__ = name
    return numba.njit(nogil=True)(function)


def _numba_type(tree: Any) -> Any:
    if tree is None:
        return types.none
    if isinstance(tree, Slot):
        element = numba.from_dtype(tree.type.dtype)
        return types.Array(element, tree.type.ndim, "C") if tree.type.ndim else element
    return types.BaseTuple.from_types([*map(_numba_type, tree)], type(tree))


def _check_type(name: str, path: str, expected: Any, given: Any) -> None:
    if isinstance(expected, tuple):
        fits = isinstance(given, types.BaseTuple) and len(given) == len(expected)
        if hasattr(given, "fields") and hasattr(expected, "_fields"):
            fits = given.fields == expected._fields
        if fits:
            for position, pair in enumerate(zip(expected, given, strict=True)):
                _check_type(name, f"{path}[{position}]", *pair)
    elif expected is None:
        fits = given == types.none
    elif isinstance(given, types.Array):
        element = numba.from_dtype(expected.type.dtype)
        fits = (given.dtype, given.ndim) == (element, expected.type.ndim)
    else:
        fits = expected.type.ndim == 0 and isinstance(given, types.Number | types.Boolean)
        fits = fits and np.can_cast(numpy_support.as_dtype(given), expected.type.dtype)
    if not fits:
        raise TypingError(
            f"{name} was compiled for {path} of type {_numba_type(expected)}, but got {given}. "
            "Convert it, or call to_numba with examples of this type."
        )


def _emit_raise(failures: list[Failure], context: Any, builder: Any, _: Any, values: Any) -> Any:
    for status, failure in enumerate(failures, 1):
        with builder.if_then(builder.icmp_signed("==", values[0], _INT32(status))):
            context.call_conv.return_user_exc(builder, failure.kind, (failure.message,))
    with builder.if_then(builder.icmp_signed("==", values[0], _INT32(PYTHON_RAISED))):
        context.call_conv.return_exc(builder)
    return context.get_dummy_value()


class _CallWriter:
    """Writes one call. It never raises: the first failure sets the status, and skips the rest."""

    def __init__(self, context: Any, builder: Any, name: str, failures: list[Failure]) -> None:
        self.context, self.builder, self.name, self.failures = context, builder, name, failures
        self.status = cgutils.alloca_once_value(builder, _INT32(0))
        self.temporaries: list[Any] = []

    def leaves(self, tree: Any, type: Any, value: Any) -> Iterator[tuple[Slot, Any, Any]]:
        if isinstance(tree, Slot):
            yield tree, type, value
        for position, child in enumerate(tree if isinstance(tree, tuple) else ()):
            item = self.builder.extract_value(value, position)
            yield from self.leaves(child, type[position], item)

    def run(
        self, kernel: Kernel, address: int, slots: list[tuple[Slot, Any, Any]], result: Any
    ) -> list[Any]:
        """The status and the result. Unless the status is 0, the result may only be released."""
        builder = self.builder
        given = [(slot, self._argument(slot, type, value)) for slot, type, value in slots]
        places = [place for slot, place in given if not slot.is_static]
        places += [self._address(constant.ctypes.data) for constant in kernel.constants]
        outputs = [self._output(type) for type in kernel.output_types]
        places += [place for _, place in outputs]
        if nbytes := kernel.assembly.arena_bytes:
            places.append(self._temporary(nbytes))
        table = cgutils.alloca_once(builder, _POINTER, size=max(len(places), 1))
        for position, place in enumerate(places):
            builder.store(builder.bitcast(place, _POINTER), builder.gep(table, [_INT64(position)]))
        signature = ir.FunctionType(_INT32, [table.type])
        with builder.if_then(self._is_well(), likely=True):
            function = builder.bitcast(self._address(address), signature.as_pointer())
            builder.store(builder.call(function, [table]), self.status)
        for memory in self.temporaries:
            self.context.nrt.decref(builder, types.MemInfoPointer(types.voidptr), memory)
        return [builder.load(self.status), self._result(result, iter(outputs))]

    def _address(self, address: int) -> Any:
        return self.context.add_dynamic_addr(self.builder, address, info=self.name)

    def _is_well(self) -> Any:
        return cgutils.is_null(self.builder, self.builder.load(self.status))

    def _require(self, condition: Any, kind: type[Exception], message: str) -> None:
        if (failure := Failure(kind, f"{self.name} {message}")) not in self.failures:
            self.failures.append(failure)
        fails = self.builder.and_(self.builder.not_(condition), self._is_well())
        with self.builder.if_then(fails, likely=False):
            self.builder.store(_INT32(self.failures.index(failure) + 1), self.status)

    def _allocate(self, nbytes: int) -> tuple[Any, Any]:
        """Memory that Numba counts references to, and its address."""
        nrt, builder = self.context.nrt, self.builder
        memory = nrt.meminfo_alloc_aligned_unchecked(builder, _INT64(nbytes), CACHE_LINE)
        exists = cgutils.is_not_null(builder, memory)
        self._require(exists, MemoryError, f"could not allocate {nbytes} bytes")
        place = cgutils.alloca_once_value(builder, _POINTER(None))
        with builder.if_then(exists, likely=True):
            builder.store(nrt.meminfo_data(builder, memory), place)
        return memory, builder.load(place)

    def _temporary(self, nbytes: int) -> Any:
        memory, place = self._allocate(nbytes)
        self.temporaries.append(memory)
        return place

    def _argument(self, slot: Slot, type: Any, value: Any) -> Any:
        """Check an argument, and give the address of its elements in C order."""
        context, builder, element = self.context, self.builder, numba.from_dtype(slot.type.dtype)
        if slot.type.ndim:
            return self._array(slot, type, context.make_array(type)(context, builder, value))
        if isinstance(type, types.Array):
            place = context.make_array(type)(context, builder, value).data
            value, type = context.unpack_value(builder, element, place, align=1), element
        value = context.cast(builder, value, type, element)
        if slot.value is not None:
            compare = (
                builder.fcmp_ordered if is_real_float(slot.type.dtype) else builder.icmp_signed
            )
            message = f"was compiled for {slot.path} == {slot.value}, but got another value"
            self._require(compare("==", value, value.type(slot.value)), ValueError, message)
        place = cgutils.alloca_once(builder, context.get_data_type(element))
        context.pack_value(builder, element, value, place)
        return place

    def _array(self, slot: Slot, type: Any, array: Any) -> Any:
        context, builder = self.context, self.builder
        shape = [_INT64(extent) for extent in slot.type.shape]
        message = f"was compiled for {slot.path} of shape {slot.type.shape}, but got another shape"
        for pair in zip(shape, cgutils.unpack_tuple(builder, array.shape), strict=True):
            self._require(builder.icmp_signed("==", *pair), ValueError, message)
        if type.is_c_contig and type.aligned:
            return array.data
        nbytes = slot.type.size * slot.type.dtype.itemsize
        copy = builder.bitcast(self._temporary(nbytes), array.data.type)
        with builder.if_then(self._is_well()), cgutils.loop_nest(builder, shape, _INT64) as index:
            source = cgutils.get_item_pointer(context, builder, type, array, index)
            target = cgutils.get_item_pointer2(context, builder, copy, shape, [], "C", index)
            builder.store(builder.load(source, align=1), target)
        return copy

    def _output(self, type: ArrayType) -> tuple[Any, Any]:
        if type.ndim:
            return self._allocate(type.size * type.dtype.itemsize)
        element = self.context.get_data_type(numba.from_dtype(type.dtype))
        return None, cgutils.alloca_once(self.builder, element)

    def _result(self, tree: Any, outputs: Iterator[tuple[Any, Any]]) -> Any:
        context, builder, type = self.context, self.builder, _numba_type(tree)
        if tree is None:
            return context.get_dummy_value()
        if isinstance(tree, tuple):
            return context.make_tuple(builder, type, [self._result(x, outputs) for x in tree])
        (memory, place), (shape, dtype) = next(outputs), tree.type
        if not shape:
            return context.unpack_value(builder, type, place)
        array = context.make_array(type)(context, builder)
        strides = [dtype.itemsize * stride for stride in row_major(shape)]
        context.populate_array(
            array,
            data=builder.bitcast(place, array.data.type),
            shape=[*map(_INT64, shape)],
            strides=[*map(_INT64, strides)],
            itemsize=dtype.itemsize,
            meminfo=memory,
        )
        return array._getvalue()
