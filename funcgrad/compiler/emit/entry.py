"""Hands a kernel's LLVM module to Numba, as an intrinsic that an `@njit` function calls."""

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .calls import PYTHON_RAISED
from .kernel import ENTRY

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_POINTER = _BYTE.as_pointer()

# Where CPython keeps a tuple's items, and NumPy an array's address: just after the object's header.
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__


def call_kernel(context: Any, builder: Any, text: str, name: str, addresses: list[Any]) -> Any:
    """Link the module in, under a name that no other code has, and call it for its status."""
    module = llvm.parse_assembly(text.replace(f"@{ENTRY}(", f"@{name}("))
    module.triple, module.data_layout = builder.module.triple, str(context.target_data)
    module.get_function(name).linkage = "weak_odr"  # one function may call a kernel twice
    context.active_code_library.add_llvm_module(module)
    with builder.goto_entry_block():
        table = builder.alloca(_POINTER, max(len(addresses), 1))
    for position, address in enumerate(addresses):
        builder.store(builder.bitcast(address, _POINTER), builder.gep(table, [_INT64(position)]))
    signature = ir.FunctionType(_INT32, [table.type])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    status = builder.call(function, [table])
    with builder.if_then(builder.icmp_signed("==", status, _INT32(PYTHON_RAISED)), likely=False):
        context.call_conv.return_exc(builder)
    return status


def kernel_intrinsic(text: str, name: str, count: int) -> Any:
    """An intrinsic that takes a tuple of `count` C-contiguous arrays, and checks nothing.

    Reading their addresses in place is several times quicker, both to compile and to call, than
    Numba's unboxing of each array.
    """

    def field(builder: Any, pointer: Any, offset: int) -> Any:
        place = builder.gep(builder.bitcast(pointer, _POINTER), [_INT64(offset)])
        return builder.load(builder.bitcast(place, _POINTER.as_pointer()))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        arrays = (field(builder, arguments[0], _TUPLE_ITEMS + 8 * k) for k in range(count))
        addresses = [field(builder, array, _ARRAY_DATA) for array in arrays]
        return call_kernel(context, builder, text, name, addresses)

    def run(typing_context: Any, arrays: Any) -> Any:
        return types.int32(arrays), emit

    return intrinsic(run)
