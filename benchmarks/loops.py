"""The value and gradient of plain Python loops, beside the value alone under `numba.njit`.

    python benchmarks/loops.py                          # all of loop_programs.py
    python benchmarks/loops.py --tools funcgrad,enzyme  # needs `pip install enzyme-ad`
    python benchmarks/loops.py --size 10 wave           # one, with ten times the work

Each row has a process of its own, an empty kernel cache and a warm compiler. It gives the first
call, the steady time, that over Numba's, and the memory that the process gained. Exits 1 where
funcgrad's gradient disagrees with differences of Numba's function, or a limit is passed.

Enzyme differentiates the same programs in C++ (loop_programs.cpp), at size 1. It runs on one thread
and checks no index. Its binding takes only arrays of floats, which leaves out two programs, and it
differentiates all of those arrays.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from loop_programs import PROGRAMS
from run import seconds, steady

CPP = Path(__file__).with_name("loop_programs.cpp").read_text()


class Row(NamedTuple):
    first: float
    call: float
    numba: float
    megabytes: float

    @property
    def ratio(self):
        return self.call / self.numba

    def __str__(self):
        times = f"{self.first:8.2f}{self.call * 1e3:10.2f}{self.numba * 1e3:11.2f}"
        return f"{times}{self.ratio:7.2f}{self.megabytes:7.0f}"


def with_funcgrad(f, args):
    import funcgrad as fg

    fg.jit(fg.grad(lambda x: np.sum(x * x)))(np.ones(3))
    both = fg.jit(fg.value_and_grad(f))
    return lambda: both(*args)


def with_enzyme(f, args):
    import jax
    from enzyme_ad.jax import cpp_call

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.jit(jax.grad(lambda x: (x * x).sum()))(np.ones(3))
    arrays = {k: x.ravel() for k, x in enumerate(args) if isinstance(x, np.ndarray)}
    takes = "".join(f", const enzyme::tensor<double, {x.size}>& a{k}" for k, x in arrays.items())
    passes = (f"(double*)&a{k}, {x.size}" if k in arrays else repr(x) for k, x in enumerate(args))
    body = f"out[0] = {f.__name__}({', '.join(passes)});"
    source = f"{CPP}\nvoid entry(enzyme::tensor<double, 1>& out{takes}) {{ {body} }}"
    result = [jax.core.ShapedArray([1], np.float64)]

    def compiled(*xs):
        return cpp_call(*xs, out_shapes=result, source=source, fn="entry")[0][0]

    both, given = jax.jit(jax.value_and_grad(compiled)), jax.device_put(list(arrays.values()))
    return lambda: jax.block_until_ready(both(*given))


TOOLS = {"funcgrad": with_funcgrad, "enzyme": with_enzyme}


def agrees(f, args, value, gradient):
    """With the best of three differences, since a long step may change a branch."""
    x, *rest = args
    direction = np.random.default_rng(1).uniform(0.5, 1, x.shape) * x
    slope = np.vdot(gradient, direction)
    errors = [
        abs((f(x + h * direction, *rest) - f(x - h * direction, *rest)) / (2 * h) - slope)
        for h in (1e-5, 1e-7, 1e-9)
    ]
    return np.isclose(value, f(*args), rtol=1e-9, atol=0) and min(errors) < 1e-4 * abs(slope)


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def measure(tool, name, size):
    """A row, or `None` if the result is wrong."""
    f, args = PROGRAMS[name](size)
    f(*args)
    both, before = TOOLS[tool](f, args), peak_megabytes()
    first = seconds(both)
    if not agrees(f, args, *both()):
        return None
    rounds = [(steady(both), steady(lambda: f(*args))) for _ in range(3)]
    return Row(first, *np.min(rounds, axis=0), peak_megabytes() - before)


def mean_ratio(rows):
    return statistics.geometric_mean(row.ratio for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--tools", default="funcgrad")
    parser.add_argument("--size", type=float, default=1)
    parser.add_argument("--mean", type=float, default=np.inf, help="most geometric-mean ratio")
    parser.add_argument("--worst", type=float, default=np.inf, help="most ratio on any program")
    options = parser.parse_args()

    rows = {tool: {} for tool in options.tools.split(",")}
    print(f"{'':26}{'1st, s':>8}{'call, ms':>10}{'Numba, ms':>11}{'ratio':>7}{'MB':>7}")
    for name in options.names:
        for tool in rows:
            if tool == "enzyme" and (options.size != 1 or f"double {name}(" not in CPP):
                continue
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                row = process.submit(measure, tool, name, options.size).result()
            print(f"{name:16}{tool:10}{row or 'DISAGREES'}", flush=True)
            if row:
                rows[tool][name] = row

    shared = [name for name in options.names if all(name in each for each in rows.values())]
    for tool, each in rows.items():
        for names in dict.fromkeys(tuple(names) for names in (each, shared) if names):
            mean = mean_ratio(each[name] for name in names)
            print(f"{tool}: {mean:.2f} times Numba's value, by geometric mean of {len(names)}")
    if "funcgrad" not in rows:
        return False
    ours = rows["funcgrad"].values()
    is_slow = any(row.ratio > options.worst for row in ours)
    return len(ours) < len(options.names) or is_slow or mean_ratio(ours) > options.mean


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUNCGRAD_CACHE_DIR"] = cache
        sys.exit(int(main()))
