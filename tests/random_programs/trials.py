"""A random program, the transform and compiler settings that it runs under, and its verdict."""

import contextlib
import ctypes
import mmap
import random
import sys
import warnings
from typing import NamedTuple

import numpy as np
from program_steps import COMPLEX_STEPS, STEPS
from program_writer import PlainControl, Source, Writer
from rounding import unexplained

import funcgrad as fg
from funcgrad.options import using_options

# Small programs take the paths of large ones when these are lowered.
THRESHOLDS = [
    {"least_tiled_work": 100, "tile_work": 50, "partial_cost": 1},
    {"least_tiled_work": 100, "tile_work": 400, "partial_cost": 1, "cache_bytes": 1000},
    {"recompute_limit": 2},
    {"unroll_budget": 0},
    {"unroll_budget": 200},
    {"longest_function": 150},
    {"largest_nest": 10},
    {"shortest_matmul_side": 6, "fewest_matmul_products": 6**3},
]
LANES = (2, 3, 17)


class Trial(NamedTuple):
    source: Source
    transform: str
    thresholds: dict
    seed: int
    is_complex: bool = False

    def __repr__(self):
        arrays = {**self.source.inputs, **self.source.constants}
        types = ", ".join(f"{name}: {x.dtype}{list(x.shape)}" for name, x in arrays.items())
        call = f"draw_trial({self.seed}, is_complex={self.is_complex})"
        return f"{call}: {self.transform} {self.thresholds}\n{types}\n{self.source}"


@np.errstate(all="ignore")
def draw_trial(seed, is_complex=False):
    rng = random.Random(seed)
    steps = STEPS | COMPLEX_STEPS if is_complex else STEPS
    source = Writer(rng, steps, is_complex=is_complex).source(rng.randint(3, 10))
    transforms = ["plain"] * 3 + ["grad"] * 3 + ["jvp"]
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        largest = max(x.size for x in source.function(PlainControl)(*source.inputs.values()))
    size = next(iter(source.inputs.values())).size
    if largest < 20_000 and size < 20_000:
        transforms += ["vmap", "vmap", "hvp", "vmap of grad"]
    if size < 300 and largest < 3000 and not is_complex:
        transforms += ["jacfwd", "jacrev"]
    if "by_vjp" in str(source):  # which has no forward mode
        transforms = [each for each in transforms if each not in ("jvp", "hvp", "jacfwd")]
    lowered = [each for each in THRESHOLDS if rng.random() < 0.3] if rng.random() < 0.7 else []
    thresholds = {name: value for each in lowered for name, value in each.items()}
    return Trial(source, rng.choice(transforms), thresholds, seed, is_complex)


def _differentiated(f, transform, inputs):
    """A function that gives the results of `f` and then derivatives."""
    floats = tuple(k for k, x in enumerate(inputs) if x.dtype.kind in "fc")

    def of_floats(args):
        def with_floats(*xs):
            given = dict(zip(floats, xs, strict=True))
            results = f(*(given.get(k, x) for k, x in enumerate(args)))
            return [y for y in results if y.dtype.kind in "fc"], results

        return with_floats, tuple(args[k] for k in floats)

    def derivatives(*args):
        g, xs = of_floats(args)

        def loss(*xs):
            ys, results = g(*xs)
            terms = (np.sum(y * y if k % 2 else y).real for k, y in enumerate(ys))
            return sum(terms, np.float64(0)), results

        gradient = fg.grad(loss, tuple(range(len(xs))), has_aux=True)
        directions = tuple(np.flip(x) for x in xs)
        if transform == "grad":
            slopes, results = gradient(*xs)
        elif transform in ("jvp", "hvp"):
            inner = g if transform == "jvp" else gradient
            _, slopes, results = fg.jvp(inner, xs, directions, has_aux=True)
        else:

            def first_elements(*xs):
                ys, results = g(*xs)
                return [y.ravel()[:40] for y in ys], results

            slopes, results = getattr(fg, transform)(first_elements, has_aux=True)(*xs)
        return [*results, *slopes]

    return derivatives


def _prepare(trial):
    """The transformed function, its arguments, and what NumPy gives for its first results."""
    f, plain = trial.source.function(fg), trial.source.function(PlainControl)
    inputs, transform = list(trial.source.inputs.values()), trial.transform
    if transform not in ("plain", "vmap"):
        f = _differentiated(f, transform.removeprefix("vmap of "), inputs)
    if not transform.startswith("vmap"):
        return f, inputs, plain(*inputs)
    rng = np.random.default_rng(trial.seed)
    axes = [
        int(rng.integers(x.ndim + 1)) if k == 0 or rng.random() < 0.5 else None
        for k, x in enumerate(inputs)
    ]

    def varied(x):  # a shuffled index stays in bounds, as does zero
        return rng.permutation(x.ravel()).reshape(x.shape) if x.ndim else x * (rng.random() < 0.6)

    lanes = [
        [x if axis is None else varied(x) for x, axis in zip(inputs, axes, strict=True)]
        for _ in range(rng.choice(LANES))
    ]
    stacked = [
        column[0] if axis is None else np.stack(column, axis)
        for column, axis in zip(zip(*lanes, strict=True), axes, strict=True)
    ]
    results = zip(*(plain(*lane) for lane in lanes), strict=True)
    return fg.vmap(f, tuple(axes)), stacked, [np.stack(column) for column in results]


def _fenced(x, at_end):
    """A read-only copy right next to a page that cannot be read, so that a stray access crashes."""
    if sys.platform == "win32" or not x.size:
        return x
    page = mmap.PAGESIZE
    size = x.nbytes + -x.nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    copy = np.ndarray(x.shape, x.dtype, memory, page + (size - x.nbytes) * at_end)
    copy[...] = x
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    assert protect(memory.ctypes.data, memory.size, 0) == 0
    assert protect(memory.ctypes.data + page, size, mmap.PROT_READ) == 0
    return copy


def fault_in(trial):
    """How compiled, interpreted and plain NumPy results disagree; `None` if they do not."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        f, args, by_numpy = _prepare(trial)
        program = fg.trace(f)(*args)

        def interpret():
            with fg.disable_jit():
                return program(*args)

        interpreted = interpret()
        signed_zeros = [k < len(by_numpy) for k in range(len(interpreted))]
        rules = {
            "interpret": interpret,
            "signed_zeros": signed_zeros,
            "is_complex": trial.is_complex,
        }
        if fault := unexplained(by_numpy, interpreted, **rules):
            return f"NumPy against the interpreter: {fault}"
        with using_options(**trial.thresholds):
            compiled = fg.jit(program)(*(_fenced(x, trial.seed % 2) for x in args))
        fault = unexplained(compiled, interpreted, **rules)
        return fault and f"the kernel against the interpreter: {fault}"


def reduced(trial):
    """The trial without the results, lines and settings that its fault does not need."""

    def without(items, k):
        return items[:k] + items[k + 1 :]

    def attempt(candidate):
        with contextlib.suppress(Exception):  # most often a name that is no longer defined
            return candidate if fault_in(candidate) else trial
        return trial

    trial = attempt(attempt(trial._replace(transform="plain"))._replace(thresholds={}))
    for field in ("results", "lines"):
        for k in reversed(range(len(getattr(trial.source, field)))):
            shorter = {field: without(getattr(trial.source, field), k)}
            trial = attempt(trial._replace(source=trial.source._replace(**shorter)))
    return trial
