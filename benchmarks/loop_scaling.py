"""Show that ten times the steps cost about ten times the time, and no more compiling.

    python benchmarks/loop_scaling.py [STEPS ...]

Each row is a compiled gradient. The indexed loops work on arrays as long as the loop, so a step
that touched a whole array would make the ratio a hundred. Exits 1 where the time of a step grows
more than threefold from one size to the next.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
import timeit

import numpy as np

import funcgrad as fg

ALLOWED_GROWTH = 3


def scan(data):
    return fg.scan(lambda y, x: (np.tanh(0.5 * y + x), None), 0.0, data)[0]


def relax(i, y, data):
    y[i] = np.tanh(0.5 * y[i - 1] + data[i])
    return y


def indexed(data):
    return np.sum(fg.fori_loop(1, len(data), lambda i, y: relax(i, y, data), data))


def indexed_in_a_branch(data):
    def body(i, y):
        return fg.cond(data[i] > 0, lambda y: relax(i, y, data), lambda y: y, y)

    return np.sum(fg.fori_loop(1, len(data), body, data))


def indexed_and_nested(data):
    def block(j, y):
        return fg.fori_loop(0, 10, lambda i, y: relax(10 * j + i, y, data), y)

    return np.sum(fg.fori_loop(0, len(data) // 10, block, data))


def indexed_and_ragged(data):
    def block(j, y):
        return fg.fori_loop(3 * j, 3 * j + 1 + j % 3, lambda i, y: relax(i, y, data), y)

    return np.sum(fg.fori_loop(0, len(data) // 3, block, data))


def indexed_while(data):
    def body(state):
        return state[0] + 1, relax(*state, data)

    return np.sum(fg.while_loop(lambda state: state[0] < len(data), body, (1, data))[1])


LOOPS = [scan, indexed, indexed_in_a_branch, indexed_and_nested, indexed_and_ragged, indexed_while]


def measure(loop, steps):
    """The seconds of the first call, and of the best of the later ones."""
    slope, data = fg.jit(fg.grad(loop)), np.random.default_rng(0).normal(size=steps)
    start = time.perf_counter()
    slope(data)
    first = time.perf_counter() - start
    return first, min(timeit.repeat(lambda: slope(data), number=1, repeat=9))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("steps", nargs="*", type=int, default=[10_000, 100_000, 1_000_000])
    sizes = parser.parse_args().steps
    measure(scan, 20)  # warms the compiler up
    print(f"{'':22}{'steps':>10}{'first call':>12}{'call':>12}{'a step':>11}{'ratio':>8}")
    is_linear = True
    for loop in LOOPS:
        rows = [(steps, *measure(loop, steps)) for steps in sizes]
        for before, (steps, first, call) in itertools.pairwise([None, *rows]):
            ratio = f"{call / before[2]:8.1f}" if before else ""
            times = f"{first:10.2f} s{1e3 * call:9.3f} ms{1e9 * call / steps:8.1f} ns"
            print(f"{loop.__name__:22}{steps:10}{times}{ratio}")
            is_linear &= not before or call / steps <= ALLOWED_GROWTH * before[2] / before[0]
    return 0 if is_linear else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FUNCGRAD_CACHE_DIR"] = folder
        sys.exit(main())
