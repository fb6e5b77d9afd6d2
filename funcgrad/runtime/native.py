"""Machine code for a kernel, from this process, the disk cache or Numba's code generator.

Loaded code is never freed, so equal kernels share it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
import scipy
from numba.core import codegen, config
from numba.core.compiler_lock import global_compiler_lock

from ..compiler.llvm.entry import python_entry
from ..compiler.llvm.kernel import ENTRY, Assembly
from . import disk
from .symbols import provide

_OPTIONS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE")  # Numba's settings that change the code
_TAKES_ONE_OBJECT = 8  # CPython's METH_O


class Native(NamedTuple):
    address: int  # of `i32 kernel(ptr table)`
    function: Callable[[tuple[Any, ...]], int]  # from a tuple of arrays to the status


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_loaded: dict[str, Native] = {}


def native_code(assembly: Assembly, count: int) -> Native:
    """The code of a kernel that takes `count` arrays."""
    entry = python_entry(count)
    text = f"{assembly.text}\n{entry}"
    with global_compiler_lock:
        key = hashlib.sha256(_toolchain() + text.encode()).hexdigest()
        if key not in _loaded:
            name = f"funcgrad_{key[:32]}"
            provide([*assembly.symbols, *entry.declarations])
            if (code := disk.read(key)) is None:
                code = compile_object(text.replace(f"@{ENTRY}", f"@{name}"))
                disk.write(key, code)
            _loaded[key] = _load(code, name)
        return _loaded[key]


def compile_object(text: str) -> bytes:
    """Optimise LLVM assembly as Numba does an `@njit` function, and give its object code.

    Going through a dispatcher would add type inference and a wrapper that the kernel has no use
    for, and a callback from LLVM in which Ctrl-C is lost.
    """
    library = _generator().create_library("funcgrad")
    module = llvm.parse_assembly(text)
    module.triple = llvm.get_process_triple()
    library.add_llvm_module(module)
    return library.emit_native_object()


class _ObjectGenerator(codegen.JITCPUCodegen):
    """Numba's generator for this processor, made to hand over object code instead of loading it."""

    _library_class = codegen.AOTCodeLibrary  # type: ignore[assignment]

    def _customize_tm_options(self, options: Any) -> None:
        super()._customize_tm_options(options)  # type: ignore[no-untyped-call]
        options["opt"] = 3  # at NUMBA_OPT=0, LLVM widens some loads past the end of their array

    def _add_module(self, module: Any) -> None:
        pass


@functools.cache
def _generator() -> Any:
    return _ObjectGenerator("funcgrad")  # type: ignore[no-untyped-call]


@functools.cache
def _toolchain() -> bytes:
    """A digest of all that machine code may depend on, apart from its assembly."""
    versions = [each.__version__ for each in (llvmlite, numba, np, scipy)]
    options = [getattr(config, name) for name in _OPTIONS]
    facts = sys.version, versions, llvm.llvm_version_info, options, _generator().magic_tuple()
    digest = hashlib.sha256(repr(facts).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        with contextlib.suppress(OSError):  # an upgrade may be under way
            digest.update(path.read_bytes())
    return digest.digest()


@functools.cache
def _linker() -> Any:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    return _immortal(linker)  # the pool's workers run its code until the process ends


def _load(code: bytes, name: str) -> Native:
    linker = _linker()
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    entry = linker.get_function_address(f"{name}_from_python")
    definition = _immortal(_MethodDefinition(b"kernel", entry, _TAKES_ONE_OBJECT))
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    create = new_function(("PyCFunction_NewEx", ctypes.pythonapi))
    function = create(ctypes.addressof(definition), None, None)
    return Native(linker.get_function_address(name), function)


def _immortal(value: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value
