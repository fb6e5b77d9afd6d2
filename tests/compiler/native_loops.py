"""Compiles elementwise code for a chosen processor, many loops to a module."""

import ctypes
import platform

import llvmlite.binding as llvm
import numpy as np
import pytest

from funcgrad.compiler.llvm.builder import I8, I64, PTR, VOID, Module, register_type
from funcgrad.compiler.llvm.elementwise import emit_convert, emit_elementwise
from funcgrad.compiler.target import Target, host_target

PROCESSORS = ["host", "avx2", "generic"]
MOST_LANES = 64


def describe(processor):
    """LLVM's name and features for a processor, and funcgrad's view of it."""
    features = llvm.get_host_cpu_features()
    if processor == "host":
        return llvm.get_host_cpu_name(), features.flatten(), host_target()
    if platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("needs x86-64")
    if processor == "generic":
        return "x86-64", "", Target(16, has_fma=False, has_avx512=False)
    if not (features.get("avx2") and features.get("fma")):
        pytest.skip("needs AVX2")
    return "x86-64", "+avx2,+fma", Target(32, has_fma=True, has_avx512=False)


class Loops:
    """Functions of arrays: `add` each, then `compile`, then call them."""

    def __init__(self, processor):
        self.cpu, self.features, self.target = describe(processor)
        self.module = Module()

    def full_vector(self, dtype):
        return self.target.vector_bytes // np.dtype(dtype).itemsize

    def primitive(self, name, arity, dtype, lanes, result=None):
        def body(f, *operands):
            return emit_elementwise(f, name, operands, np.dtype(dtype), self.target)

        return self.add(body, arity, np.dtype(dtype), np.dtype(result or dtype), lanes)

    def conversion(self, source, destination, lanes):
        def body(f, x):
            return emit_convert(f, x, source, destination)

        return self.add(body, 1, source, destination, lanes)

    def add(self, body, arity, dtype, result, lanes):
        def in_memory(dtype):
            return I8._replace(lanes=lanes) if dtype.kind == "b" else register_type(dtype, lanes)

        f = self.module.function(f"loop{len(self.module.functions)}", VOID, [I64, *[PTR] * 3])
        f.linkage = "external"
        size, out, *inputs = f.parameters
        with f.count(0, size, lanes) as i:
            stored = in_memory(dtype)
            loaded = [f.load(stored, f.offset(pointer, stored, i)) for pointer in inputs[:arity]]
            value = body(f, *(f.cast("trunc", x, register_type(dtype, lanes)) for x in loaded))
            assert value.type == register_type(result, lanes)
            value = f.cast("zext", value, in_memory(result))
            f.store(value, f.offset(out, value.type, i))
        f.ret()

        def call(*arrays):
            size = len(arrays[0])
            padded = [np.resize(x, size + -size % MOST_LANES).astype(dtype) for x in arrays]
            out = np.empty(len(padded[0]), result)
            signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)
            native = signature(self.engine.get_function_address(f.name))
            native(len(out), out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data)
            return out[:size]

        return call

    def compile(self):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=self.cpu, features=self.features, opt=2, jit=True
        )
        self.optimised = llvm.parse_assembly(str(self.module))
        self.optimised.triple = machine.triple
        self.optimised.data_layout = str(machine.target_data)
        self.optimised.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        builder.getModulePassManager().run(self.optimised, builder)
        self.engine = llvm.create_mcjit_compiler(self.optimised, machine)
        self.engine.finalize_object()


def assert_same_bits(actual, expected, message=""):
    """Equal, with the signs of zeros; one NaN is as good as another."""
    assert actual.dtype == expected.dtype, message
    np.testing.assert_array_equal(actual, expected, err_msg=message)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), message)
