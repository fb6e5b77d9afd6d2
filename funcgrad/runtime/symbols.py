"""Tells LLVM where the functions and data that a kernel uses are. A missing one would crash."""

from __future__ import annotations

import ctypes
import importlib
import re
import sys
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm
from numba.extending import get_cython_function_address

from ..compiler.llvm.calls import SCIPY_PREFIX
from ..compiler.llvm.heap import HEAP_SYMBOL
from ..compiler.llvm.special import SPECIAL_PREFIX
from ..compiler.llvm.threads import POOL_SYMBOL, YIELD_SYMBOL
from . import heap
from .threads import pool_address

_SCIPY_MODULES = ("scipy.linalg.cython_blas", "scipy.linalg.cython_lapack")
_SPECIAL_MODULE = "scipy.special.cython_special"


def provide(symbols: Iterable[str]) -> None:
    for symbol in symbols:
        if symbol.startswith(SCIPY_PREFIX):
            llvm.add_symbol(symbol, _scipy_address(symbol.removeprefix(SCIPY_PREFIX)))
        elif symbol.startswith(SPECIAL_PREFIX):
            llvm.add_symbol(symbol, _special_address(symbol.removeprefix(SPECIAL_PREFIX)))
        elif symbol == HEAP_SYMBOL:
            llvm.add_symbol(symbol, ctypes.addressof(heap.shared))
        elif symbol.startswith("Py"):
            llvm.add_symbol(symbol, _address(getattr(ctypes.pythonapi, symbol)))
        elif symbol == POOL_SYMBOL:
            llvm.add_symbol(symbol, pool_address())
        elif symbol == YIELD_SYMBOL:
            if sys.platform == "win32":
                llvm.add_symbol(symbol, _address(ctypes.windll.kernel32.SwitchToThread))
            else:
                llvm.add_symbol(symbol, _address(ctypes.CDLL(None).sched_yield))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _signature(capsule: object) -> str:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    return name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule).decode()


def _special_address(function: str) -> int:
    """The variant that takes and gives doubles. Cython numbers the variants in no fixed order."""
    for name, capsule in importlib.import_module(_SPECIAL_MODULE).__pyx_capi__.items():
        is_variant = re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{function}", name)
        if is_variant and re.fullmatch(r"double \((double, )+int \w+\)", _signature(capsule)):
            return get_cython_function_address(_SPECIAL_MODULE, name)
    raise ImportError(f"this version of SciPy has no compiled {function} for float64")


def _scipy_address(routine: str) -> int:
    for name in _SCIPY_MODULES:
        if (capsule := importlib.import_module(name).__pyx_capi__.get(routine)) is not None:
            if "int *" not in _signature(capsule):
                raise ImportError(f"funcgrad needs a SciPy whose {routine} takes 32-bit integers")
            address: int = get_cython_function_address(name, routine)
            return address
    raise ImportError(f"this version of SciPy has no {routine}")
