"""Which code is a library's, and where the objects of libraries keep their state."""

from __future__ import annotations

import inspect
import io
import random
import struct
import sys
from types import FunctionType, ModuleType
from typing import Any, TypeGuard

from ...ir.source import is_users_file
from .places import namespace_of, slots_of

# By package and class. What has no attributes here never changes, or only serves for output.
_STATE: dict[str, dict[str, str]] = {
    "_thread": {"lock": "", "RLock": ""},
    "builtins": {"code": "", "BaseException": "", "NotImplementedType": ""},
    "datetime": {"date": "", "time": "", "timedelta": "", "tzinfo": ""},
    "decimal": {"Decimal": ""},
    "enum": {"Enum": ""},
    "logging": {"Logger": ""},
    "mmap": {"mmap": ""},  # the array that shows it is compared
    "numpy": {"dtype": "", "ufunc": "", "finfo": "", "_ArrayFunctionDispatcher": ""},
    "os": {"_Environ": "_data"},
    "pandas": {
        # The public ways to a table's arrays copy them, or cost microseconds.
        "NDFrame": "_mgr _name _attrs",
        "BaseBlockManager": "axes blocks",
        "Block": "values mgr_locs",
        "BlockPlacement": "",
        "RangeIndex": "_name",
        "MultiIndex": "_names",
        "Index": "_name _data",
        "ExtensionDtype": "",
        "ExtensionArray": "_dtype _ndarray _data _mask _pa_array _left _right _sparse_values",
        "NAType": "",
    },
    "pathlib": {"PurePath": ""},
    "pyarrow": {"ChunkedArray": "", "Array": ""},
    "re": {"Pattern": ""},
    "scipy": {
        "SuperLU": "",
        "rv_generic": "_random_state",
        "multi_rv_generic": "_random_state",
        "_cs_matrix": "data indices indptr _shape",  # the rest is a cache
        "_coo_base": "data coords _shape",
    },
}
_POINTER = struct.calcsize("P")


def is_users(function: Any) -> TypeGuard[FunctionType]:
    return type(function) is FunctionType and is_users_file(function.__code__.co_filename)


def is_library(owner: Any) -> bool:
    """Whether it is a module or a class of NumPy, Python or the like, which stay as they are."""
    if isinstance(owner, type):
        owner = sys.modules.get(owner.__module__)
    if not isinstance(owner, ModuleType):
        return False
    file = vars(owner).get("__file__")
    if file is None or owner.__name__ == "__main__":
        return owner.__name__ in sys.builtin_module_names
    return not is_users_file(file)


def is_closure(function: Any) -> TypeGuard[FunctionType]:
    """Whether a library made the function around something that it was given."""
    if type(function) is not FunctionType or function.__closure__ is None:
        return False
    if (wrapped := getattr(function, "__wrapped__", None)) is not None:
        return is_users(inspect.unwrap(wrapped))
    return "<locals>" in function.__qualname__


def package_of(kind: type) -> str:
    return "scipy" if kind.__name__ == "SuperLU" else str(kind.__module__).partition(".")[0]


def known_state(value: Any) -> list[str] | None:
    """The attributes that hold all of an object's state, if its library's class is known."""
    if isinstance(value, io.IOBase):
        return [] if value.closed or not value.readable() else None
    for kind in type(value).__mro__:
        if (names := _STATE.get(package_of(kind), {}).get(kind.__name__)) is not None:
            is_table = kind.__name__ == "NDFrame"  # which would take a missing name for a label
            has = namespace_of(value).__contains__ if is_table else lambda x: hasattr(value, x)
            return list(filter(has, names.split()))
    return None


def has_hidden_state(kind: type) -> bool:
    """Whether an instance has fields in C, besides its `__dict__` and its slots."""
    pointers = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + pointers * _POINTER


def is_generator(value: Any) -> bool:
    """Whether it is a source of random numbers."""
    is_numpys = type(value).__module__.startswith("numpy.random")
    return isinstance(value, random.Random) or (is_numpys and not callable(value))


def is_global_generator(value: Any) -> bool:
    modules = sys.modules.get("numpy.random"), random
    return any(module is not None and value is module.random.__self__ for module in modules)
