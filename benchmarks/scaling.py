"""How time and memory grow: with each workload's size, and with the length of a program.

python benchmarks/scaling.py
"""

import os
import warnings

os.environ["FUNCGRAD_CACHE_MB"] = "0"

import numpy as np
from run import seconds, steady
from tools import TOOLS
from workloads import WORKLOADS

import funcgrad as fg
from funcgrad.compiler.schedule.memory import plan_memory
from funcgrad.options import using_options

WORK = {"lennard_jones": 100, "dense_jacobian": 100, "hessian_100": 100, "gaussian_process": 1000}


def time_and_memory(workload, size):
    """Seconds for a call, and the bytes of its arguments, constants, results and temporaries."""
    f, args = workload(TOOLS["funcgrad"](), size)
    compiled = fg.jit(f)
    compiled(*args)
    loops = compiled.lower(*args)
    nbytes = plan_memory(loops).arena_bytes + sum(buffer.nbytes for buffer in loops.arguments)
    return min(steady(lambda: compiled(*args)) for _ in range(3)), nbytes


def first_call(operations):
    def chain(x):
        for _ in range(operations // 4):
            x = 0.999 * x + 0.001 * np.sin(x)
        return x

    with warnings.catch_warnings(action="ignore"), using_options(most_unrolled=10 * operations):
        return [seconds(lambda f=f: fg.jit(f)(0.3)) for f in (chain, fg.grad(chain))]


if __name__ == "__main__":
    print(f"{'at ten times the size':22}{'work':>6}{'time':>8}{'memory':>8}")
    for name, workload in WORKLOADS.items():
        time, memory = np.divide(time_and_memory(workload, 10), time_and_memory(workload, 1))
        print(f"{name:22}{WORK.get(name, 10):6}{time:8.1f}{memory:8.1f}", flush=True)
    print(f"\n{'operations':>10}{'first call':>12}{'of its gradient':>17}")
    for operations in (1000, 10_000):
        value, gradient = first_call(operations)
        print(f"{operations:10}{value:10.2f} s{gradient:15.2f} s", flush=True)
