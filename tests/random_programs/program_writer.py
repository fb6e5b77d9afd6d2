"""Writes a random NumPy function as source, running each line to learn the shapes for the next."""

import contextlib
import itertools
import math
import warnings
from typing import NamedTuple

import numpy as np
from own_rules import OWN_RULES

from funcgrad.frontend.tracer import from_operand
from funcgrad.primitives import iota

SHORT = (1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 12, 15)
LONG = (16, 17, 19, 24, 31, 32, 33, 37, 48, 63, 64, 65, 100, 129)
HUGE = (257, 515, 1024, 2051, 40_003)
SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0, 0.0, -0.0, 1.0)
LARGEST = 150_000


def symbolic_arange(count):
    """Positions that the compiler knows to be evenly spaced, as those of a Jacobian's basis."""
    return from_operand(iota((count,)))


def _copies(arrays):
    return tuple(np.array(x)[()] for x in arrays)


class PlainControl:
    """What funcgrad's control flow means, in Python. Carries and operands are tuples."""

    @staticmethod
    def scan(body, carry, xs, reverse=False):
        ys = [None] * len(xs)
        for k in range(len(xs))[:: -1 if reverse else 1]:
            carry, y = body(_copies(carry), xs[k])
            ys[k] = np.array(y)
        return _copies(carry), np.stack(ys)

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(i, _copies(carry))
        return _copies(carry)

    @staticmethod
    def while_loop(condition, body, carry):
        while condition(carry):
            carry = body(_copies(carry))
        return _copies(carry)

    @staticmethod
    def switch(index, branches, operands):
        return _copies(branches[index](_copies(operands)))

    @staticmethod
    def cond(holds, if_true, if_false, operands):
        return PlainControl.switch(int(holds), [if_false, if_true], operands)

    @staticmethod
    def checkpoint(function):
        return lambda operands: _copies(function(operands))


class Source(NamedTuple):
    lines: list
    results: list
    inputs: dict
    constants: dict

    def __str__(self):
        body = [*self.lines, f"return [{', '.join(self.results)}]"]
        return "\n    ".join([f"def f({', '.join(self.inputs)}):", *body])

    def function(self, control):
        arange = np.arange if control is PlainControl else symbolic_arange
        names = {"np": np, "fg": control, "arange": arange, **OWN_RULES, **self.constants}
        exec(str(self), names)
        return names["f"]


class UnsuitableError(Exception):
    """The step that was drawn does not fit the arrays that there are."""


class Writer:
    def __init__(self, rng, steps, *, is_complex=False):
        self.rng, self._steps = rng, steps
        self.lines, self.inputs, self.constants = [], {}, {}
        self.names = {"np": np, "fg": PlainControl, "arange": np.arange, **OWN_RULES}
        self.visible, self.writable, self.counters, self.read = [], set(), [], set()
        self.depth, self._numbers = 0, itertools.count()
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.floats = rng.choice([["f8"], ["f8"], ["f8"], ["f4"], ["f4", "f8"]])
        self.has_specials = self.chance(0.3)
        self.is_complex = is_complex
        if is_complex:
            self.floats = rng.choice([["c16"], ["c16", "f8"], ["c8"], ["c16", "c8", "f4"]])
        # Few extents in a program, so that its arrays meet and its loops fuse.
        self.extents = [rng.choice(SHORT), rng.choice(LONG), rng.choice(SHORT + LONG)]
        if self.chance(0.15):
            self.extents[1] = rng.choice(HUGE)
        if self.chance(0.04):
            self.extents.append(0)

    def source(self, length):
        self.visible.append(self.new_input(self.shape(), self.rng.choice(self.floats)))
        self.write_steps(length)
        results = [x for x in self.visible[1:] if x not in self.read or self.chance(0.15)]
        return Source(self.lines, results or self.visible[-1:], self.inputs, self.constants)

    def write_steps(self, count):
        for _ in range(20 * count):
            (step,) = self.rng.choices(list(self._steps), list(self._steps.values()))
            with contextlib.suppress(UnsuitableError), np.errstate(all="ignore"):
                step(self)
                if not (count := count - 1):
                    return

    # Drawing

    def chance(self, probability):
        return self.rng.random() < probability

    def require(self, condition):
        if not condition:
            raise UnsuitableError

    def shape(self):
        shape = [self.rng.choice(self.extents) for _ in range(self.rng.choice([1, 1, 2, 2, 2, 3]))]
        while math.prod(shape) > LARGEST // 2:
            shape.pop()
        return tuple(shape)

    def pick(self, accepts=lambda x: True, among=None):
        """The name and value of an array, most often a recent one."""
        names = [x for x in self.visible if among is None or x in among]
        names = [x for x in names if accepts(self.names[x])]
        self.require(names)
        name = names[-1] if self.chance(0.5) else self.rng.choice(names)
        self.read.add(name)
        return name, self.names[name]

    def pick_float(self, least_rank=0):
        return self.pick(lambda x: x.dtype.kind in "fc" and x.ndim >= least_rank)

    def operand(self, shape, *, broadcasts=False, traced=False):
        """The name of some float array of this shape: an old one, a new input or a constant."""
        if broadcasts and self.chance(0.4):
            shape = [1 if self.chance(0.4) else n for n in shape[self.rng.randint(0, 1) :]]
        shape, dtype = tuple(shape), self.rng.choice(self.floats)
        if self.chance(0.7):
            with contextlib.suppress(UnsuitableError):
                return self.pick(lambda x: x.shape == shape and x.dtype.kind in "fc")[0]
        if traced or self.chance(0.75):
            return self.new_input(shape, dtype)
        return self.new_constant(self._random_floats(shape, dtype))

    def index(self, shape, extent):
        """Source for positions along an axis, with repeats and negative ones."""
        self.require(extent and math.prod(shape) <= LARGEST)
        if not shape and self.counters and self.chance(0.7):
            return f"({self.rng.choice(self.counters)} + {self.rng.randrange(3)}) % {extent}"
        if self.chance(0.15):
            with contextlib.suppress(UnsuitableError):
                name, _ = self.pick(lambda x: x.shape == shape and x.dtype.kind == "i")
                return f"{name} % {extent}"
        if shape and self.chance(0.2):  # evenly spaced, which the compiler makes into strides
            terms = [
                f"{self.rng.choice([0, 1, 1, 2])} * arange({n})[:{', None' * (len(shape) - 1 - k)}]"
                for k, n in enumerate(shape)
            ]
            positions = f"({' + '.join(terms)})"
            if eval(positions, self.names).max(initial=0) < extent:
                return positions
        low, high = self.rng.choice([(-extent, extent), (0, extent), (0, min(extent, 2))])
        positions = np.asarray(self.numbers.integers(low, high, shape))
        return self.new_constant(positions) if self.chance(0.4) else self._add_input(positions)

    def _random_floats(self, shape, dtype):
        self.require(math.prod(shape) <= LARGEST)
        x = np.asarray(self.numbers.normal(size=shape))
        if np.dtype(dtype).kind == "c":
            x = np.asarray(x + 1j * self.numbers.normal(size=shape))
        if self.chance(0.15):
            x = np.asarray(np.round(x))  # ties, zeros and ones
        if self.has_specials and x.size and self.chance(0.5):
            for _ in range(self.rng.randint(1, 3)):
                x.flat[self.rng.randrange(x.size)] = self.rng.choice(SPECIAL)
        return x.astype(dtype)

    # Writing

    def fresh_name(self, letter):
        return f"{letter}{next(self._numbers)}"

    def new_input(self, shape, dtype):
        return self._add_input(self._random_floats(shape, dtype))

    def _add_input(self, array):
        name = self.fresh_name("x")
        self.names[name] = self.inputs[name] = array
        return name

    def new_constant(self, array):
        name = self.fresh_name("c")
        self.names[name] = self.constants[name] = array
        return name

    def run(self, *lines):
        try:
            with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
                exec("\n".join(lines), self.names)
        except TypeError:
            self.require(not self.is_complex)  # NumPy takes no complex numbers there
            raise
        self.lines += lines

    def let(self, expression, *, writable=False):
        name = self.fresh_name("v")
        self.run(f"{name} = {expression}")
        self.show(name, writable=writable)
        return name

    def show(self, name, *, writable=False):
        """Let later steps use an array."""
        if self.names[name].size <= LARGEST:
            self.visible.append(name)
            if writable and self.names[name].ndim:
                self.writable.add(name)

    @contextlib.contextmanager
    def inner_function(self, header, counter=None):
        """What is written inside is the body of a function, which only reads what is outside."""
        outer = self.lines, self.visible, self.writable, self.counters
        self.lines, self.visible, self.writable = [], list(self.visible), set()
        self.counters = [*self.counters, counter] if counter else self.counters
        self.depth += 1
        try:
            yield
            body = self.lines
        finally:
            self.lines, self.visible, self.writable, self.counters = outer
            self.depth -= 1
        self.run(header, *(f"    {line}" for line in body))
