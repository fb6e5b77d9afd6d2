"""Random Python loops agree with the plain call and with its finite differences.

`RANDOM_PROGRAMS=3000 pytest tests/random_programs/test_random_loops.py` is the long mode.
"""

import functools
import itertools
import os

import numpy as np
import pytest
from loop_writer import LoopWriter, function_of
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.frontend.tracer.regions import Region
from funcgrad.frontend.tracer.state import state
from funcgrad.options import using_options

COUNT = int(os.environ.get("RANDOM_PROGRAMS", 0)) or 24
DIRECTION, STEP = np.array([0.6, -0.7]), 1e-6
MOST_REGIONS = 1500
MOST_SKIPPED = 0.05


def interpreted(f):
    """The program that `jit` would compile, since compiling is most of the cost."""

    @functools.cache
    def program(n):
        with state.having(is_for_jit=True):
            return fg.trace(along(f))(np.zeros(2), n)

    return lambda p, n: program(n)(p, n)


def along(f):
    def value_and_slope(p, n):
        value, gradient = fg.value_and_grad(f)(p, n)
        return value, gradient @ DIRECTION

    return value_and_slope


def forwards(f):
    return lambda p, n: fg.jvp(lambda p: f(p, n), (p,), (DIRECTION,))


def in_a_batch(f):
    batched = fg.jit(fg.vmap(along(f)))
    return lambda p, n: [x[1] for x in batched(np.array([[0.1, 0.2], p]), np.array([2, n]))]


TRANSFORMS = [
    lambda f: fg.jit(along(f)),
    lambda f: fg.jit(forwards(f)),
    in_a_batch,
    along,
    *[interpreted] * 20,
]


def fault_in(lines, seed):
    """How the transformed program differs from the plain one, if it does."""
    f, rng, transform = function_of(lines), np.random.default_rng(seed), TRANSFORMS[seed % 24]
    counts = rng.integers(6, size=3).tolist() if transform is not interpreted else [seed % 5] * 3
    points = [(rng.uniform(-1, 1, 2), n) for n in counts]
    expected = [outcome(f, p, n) for p, n in points]
    if transform is in_a_batch and isinstance(outcome(f, np.array([0.1, 0.2]), 2), type):
        transform = interpreted  # the other lane would raise
    # Even these short loops are rolled, and every other one then stays a loop.
    fewest = 2 if seed // 24 % 2 else 10**9
    eagerly = {"most_unrolled": 0, "most_interpreted": 0, "most_plain": 0}
    try:
        with using_options(**eagerly, fewest_independent_steps=fewest):
            transformed = transform(f)
            for (p, n), value in zip(points, expected, strict=True):
                compare(f, p, n, value, outcome(transformed, p, n))
    except Exception as error:
        return error
    return None


def outcome(f, *args):
    try:
        return f(*args)
    except LookupError as error:
        return type(error)


def compare(f, p, n, value, found):
    if isinstance(value, type) or isinstance(found, type):
        assert found is value, (found, value)
        return
    assert_allclose(found[0], value, rtol=1e-10, atol=1e-12)
    before, after = (outcome(f, p + h * DIRECTION, n) for h in (-STEP, STEP))
    if type not in (type(before), type(after)) and abs(after - 2 * value + before) < 1e-3 * STEP:
        assert_allclose(found[1], (after - before) / (2 * STEP), rtol=1e-5, atol=1e-7)


def reduced(lines, seed):
    """The program without each statement that its fault does not need."""

    def kind(lines):
        fault = fault_in(lines, seed)
        return type(fault), isinstance(fault, fg.TracingError) and str(fault)[-40:]

    first = kind(lines)
    for start in reversed(range(len(lines) - 1)):
        depth = [len(line) - len(line.lstrip()) for line in lines]
        stop = next(k for k in range(start + 1, len(lines)) if depth[k] <= depth[start])
        shorter = lines[:start] + lines[stop:]
        if lines[start].strip().startswith(("i", "break")) and "while" in "".join(lines[:stop]):
            continue  # it may be what ends a loop
        try:
            lines = shorter if kind(shorter) == first else lines
        except Exception:  # the plain call needs it
            continue
    return lines


@pytest.fixture(scope="module")
def skip():
    """Only a few programs may go untested."""
    skipped = itertools.count(1)

    def skip(reason):
        if next(skipped) > COUNT * MOST_SKIPPED:
            pytest.fail(f"too many programs were skipped, this one because {reason}")
        pytest.skip(reason)

    return skip


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_loop(seed, monkeypatch, skip):
    lines, regions = LoopWriter(seed).lines, itertools.count()

    def counted(*args, **kwargs):
        if next(regions) == MOST_REGIONS:
            skip("each level of its nest is traced again for each form of its variables")
        return Region(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr("funcgrad.frontend.rewriter.flow.states.Region", counted)
        fault = fault_in(lines, seed)
    if isinstance(fault, fg.TracingError) and "Assign a .copy()" in str(fault):
        skip("it writes to an array that may or may not have a second name")
    if fault is not None:
        raise AssertionError("\n".join(reduced(lines, seed))) from fault
