"""Machine code for a kernel, from this process, the disk cache or Numba's code generator.

The code is freed with the last reference to its function.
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
from ..compiler.llvm.matmul import MATMUL_PREFIX, matmul_module
from ..compiler.llvm.threads import SHARE_OUT, pool_module
from ..compiler.target import host_target
from . import disk
from .symbols import provide

_OPTIONS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE")  # Numba's settings that change the code
_TAKES_ONE_OBJECT = 8  # CPython's METH_O
_RECENT_KERNELS = 64  # kept, so that tracing a function again need not load its code again


class Native(NamedTuple):
    address: int  # of `i32 kernel(ptr table)`
    function: Callable[[tuple[Any, ...]], int]  # from arrays to the status; it owns the code


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def native_code(assembly: Assembly, count: int) -> Native:
    """The code of a kernel that takes `count` arrays."""
    entry = python_entry(count)
    with global_compiler_lock:
        for symbol in assembly.symbols:
            if symbol == SHARE_OUT or symbol.startswith(MATMUL_PREFIX):
                _load_shared(symbol)
        provide([*assembly.symbols, *entry.declarations])
        return _load_kernel(f"{assembly.text}\n{entry}")


@functools.lru_cache(_RECENT_KERNELS)
def _load_kernel(text: str) -> Native:
    linker = _link(text)
    entry = linker.get_function_address(f"{ENTRY}_from_python")
    definition = _MethodDefinition(b"kernel", entry, _TAKES_ONE_OBJECT)
    new_function = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    create = new_function(("PyCFunction_NewEx", ctypes.pythonapi))
    function = create(ctypes.addressof(definition), (linker, definition), None)
    return Native(linker.get_function_address(ENTRY), function)


@functools.cache
def _load_shared(symbol: str) -> None:
    """Load a routine that is compiled once for all kernels."""
    module = pool_module() if symbol == SHARE_OUT else matmul_module(symbol, host_target())
    provide(module.declarations)
    linker = _link(str(module))
    llvm.add_symbol(symbol, linker.get_function_address(symbol))
    # Never freed: the pool's workers run its code until the process ends.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))


def _link(text: str) -> Any:
    """Load LLVM assembly into a linker of its own, which frees the code when it is dropped."""
    key = hashlib.sha256(_toolchain() + text.encode()).hexdigest()
    if (code := disk.read(key)) is None:
        disk.write(key, code := compile_object(text))
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return linker


def compile_object(text: str) -> bytes:
    """Optimise LLVM assembly with Numba's settings, and give its object code.

    Going through a dispatcher would add type inference and a wrapper that the kernel has no use
    for, and a callback from LLVM in which Ctrl-C is lost.
    """
    generator = _generator()
    # The global context would keep every type and constant that it has ever seen.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = llvm.get_process_triple(), generator._data_layout
        module.verify()
        builder = generator._pass_builder()
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        llvm.NewPassManager._dispose(passes)  # llvmlite's own finaliser misses this method
        passes.detach()
        return generator._tm.emit_object(module)


class _Generator(codegen.JITCPUCodegen):
    """Numba's description of this processor, and its optimisation settings."""

    def _customize_tm_options(self, options: Any) -> None:
        super()._customize_tm_options(options)  # type: ignore[no-untyped-call]
        options["opt"] = 3  # at NUMBA_OPT=0, LLVM widens some loads past the end of their array


@functools.cache
def _generator() -> Any:
    return _Generator("funcgrad")  # type: ignore[no-untyped-call]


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
