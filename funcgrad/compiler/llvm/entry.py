"""A kernel's way in from Python: a built-in function of one argument, a tuple of arrays.

It reads each array's address in place and checks nothing. That is several times quicker, both to
compile and to call, than Numba's unboxing.
"""

from __future__ import annotations

from .builder import I8, I32, I64, PTR, VOID, Module, Value, constant
from .calls import PYTHON_RAISED
from .kernel import ENTRY

# Where CPython keeps a tuple's items, and NumPy an array's address: just after the object's header.
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__


def python_entry(count: int) -> Module:
    """Code to append to a kernel that takes `count` arrays. It runs that without the GIL."""
    module = Module()
    f = module.function(f"{ENTRY}_from_python", PTR, [PTR, PTR])
    f.linkage, items = "external", f.offset(f.parameters[1], I8, _TUPLE_ITEMS)
    table = f.allocate(PTR, max(count, 1))
    for position in range(count):
        array = f.load(PTR, f.offset(items, PTR, position))
        f.store(f.load(PTR, f.offset(array, I8, _ARRAY_DATA)), f.offset(table, PTR, position))
    thread = f.call("PyEval_SaveThread", PTR)
    status = f.let(I32, f"call i32 @{ENTRY}({table})")
    f.call("PyEval_RestoreThread", VOID, thread)
    f.return_if(f.compare("eq", status, constant(I32, PYTHON_RAISED)), Value(PTR, "null"))
    f.ret(f.call("PyLong_FromLongLong", PTR, f.cast("sext", status, I64)))
    return module
