"""How near each workload comes to the machine's limits: its arithmetic, and its memory.

python benchmarks/roofline.py

The arithmetic is that of the large matrix products, beside what NumPy's BLAS reaches on large
square ones. The traffic counts each argument and result once and each temporary twice, beside a
copy of as many bytes on all threads. Workloads that fit the cache and have no such product are
left out.
"""

import functools
import time
from concurrent.futures import ThreadPoolExecutor

import heavy_workloads
import numpy as np
import workloads
from run import steady
from tools import TOOLS

import funcgrad as fg
from funcgrad.compiler.loop_ir.nodes import walk
from funcgrad.compiler.loop_ir.product import Product
from funcgrad.compiler.schedule.memory import plan_memory
from funcgrad.runtime.threads import thread_count

SIDE, CACHE_BYTES, COPIES = 2048, 2**22, 20


def best(call):
    time.sleep(0.3)  # until other pools' threads stop spinning
    return min(steady(call) for _ in range(3))


@functools.cache
def peak_flops(dtype):
    a, b, c = np.ones((3, SIDE, SIDE), dtype)
    return 2 * SIDE**3 / best(lambda: np.matmul(a, b, out=c))


def copying_time(nbytes):
    def copy(pair):
        for _ in range(COPIES):
            np.add(pair[0], 1.0, out=pair[1])  # `copyto` would go round the cache

    pairs = np.ones((thread_count(), 2, nbytes // (16 * thread_count())))
    with ThreadPoolExecutor(thread_count()) as pool:
        return best(lambda: list(pool.map(copy, pairs))) / COPIES


def shares(workload):
    f, args = workload(TOOLS["funcgrad"]())
    compiled = fg.jit(f)
    compiled(*args)
    loops, taken = compiled.lower(*args), best(lambda: compiled(*args))
    products = [node for node in walk(loops.body) if isinstance(node, Product)]
    computing = sum(2 * node.work / peak_flops(node.result.dtype) for node in products)
    nbytes = 2 * plan_memory(loops).arena_bytes + sum(buffer.nbytes for buffer in loops.arguments)
    return computing / taken, copying_time(nbytes) / taken if nbytes > CACHE_BYTES else 0


if __name__ == "__main__":
    for dtype in map(np.dtype, ("float32", "float64")):
        print(f"BLAS in {dtype}: {peak_flops(dtype) / 1e9:.0f} GFLOP/s")
    print(f"{'share of the limit':22}{'arithmetic':>12}{'memory':>8}")
    for name, workload in (workloads.WORKLOADS | heavy_workloads.WORKLOADS).items():
        if any(found := shares(workload)):
            arithmetic, memory = (f"{share:.0%}" if share else "" for share in found)
            print(f"{name:22}{arithmetic:>12}{memory:>8}", flush=True)
