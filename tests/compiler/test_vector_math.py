"""The vector kernels against mpmath, and the shape of the code that they give."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from native_loops import PROCESSORS, Loops, assert_same_bits

from funcgrad.compiler.llvm.builder import constant, register_type
from funcgrad.compiler.llvm.elementwise import emit_elementwise
from funcgrad.compiler.llvm.vector_math import coefficients
from funcgrad.ir import ArrayType, Var, record
from funcgrad.primitives.elementwise import ELEMENTWISE, Term

SAMPLES = 250  # of each kind of argument
LANE_COUNTS = {"host": [1, 2, 4, 8, 16], "avx2": [1, 8], "generic": [1, 4]}


class Arguments:
    """Seeded arguments of one dtype."""

    def __init__(self, dtype):
        self.info, self.rng = np.finfo(dtype), np.random.default_rng(0)

    def between(self, low, high):
        return self.rng.uniform(low, high, SAMPLES)

    def signs(self):
        return self.rng.choice([-1, 1], SAMPLES)

    def any_size(self):
        return np.exp2(self.between(self.info.minexp - self.info.nmant, self.info.maxexp))

    def small(self):
        return self.signs() * np.exp2(self.between(-self.info.nmant - 4, 0))

    def growth(self, rate=1):
        """Exponents all the way to overflow and underflow, and crowded around both."""
        top, bottom = np.log([float(self.info.max), float(self.info.smallest_subnormal)]) / rate
        ends = [self.between(top - 1, top + 1), self.between(bottom - 2, bottom + 40)]
        usual = [self.between(-1.5, 1.5), self.between(-20, 20), self.between(bottom, top)]
        return [np.concatenate([*ends, *usual, self.small(), self.signs() * self.any_size()])]

    def positive(self):
        return [np.concatenate([self.any_size(), self.between(0.3, 3.3), 1 + self.small()])]

    def above_minus_one(self):
        near_pole = abs(self.small()) - 1
        return [np.concatenate([self.any_size(), self.between(-1, 3), self.small(), near_pole])]

    def above_one(self):
        return [1 + self.positive()[0]]

    def fractions(self):
        near_one = self.signs() * (1 - abs(self.small()))
        x = np.concatenate([self.between(-1, 1), self.small(), near_one, self.any_size()])
        return [x[abs(x) < 1]]

    def angles(self):
        zeros = np.rint(np.exp2(self.between(0, 32))) * (np.pi / 2)
        wide = self.signs() * np.exp2(self.between(0, 34))
        return [np.concatenate([self.between(-7, 7), zeros, wide, self.signs() * self.any_size()])]

    def points(self):
        size = self.any_size()
        x = [self.signs() * self.any_size(), self.between(-2, 2), size * self.between(-1, 1)]
        y = [self.signs() * self.any_size(), self.between(-2, 2), size * self.between(-1, 1)]
        return [np.concatenate(x), np.concatenate(y)]

    def powers(self):
        """Results of every size; the logarithm's error counts most where they are extreme."""
        bases = [self.any_size(), self.between(0.7, 1.6), 1 + self.small() / 2]
        exponents = [np.log(self.any_size()) / np.log(base) for base in bases]
        bases += [self.between(0, 10), self.between(-10, 0)]
        exponents += [self.between(-5, 5), np.rint(self.between(-30, 30))]
        return [np.concatenate(bases), np.concatenate(exponents)]

    def summands(self):
        """Pairs whose `logaddexp` has no cancellation and an exact difference."""
        return [np.zeros(7 * SAMPLES), *self.growth()]


def bounded(function):
    """mpmath is slow to find the exponential of a huge number, which no float tells apart."""
    return lambda x: function(min(max(x, -2000), 2000))


CASES = {
    "exp": (bounded(mp.exp), Arguments.growth),
    "exp2": (bounded(lambda x: mp.mpf(2) ** x), lambda a: a.growth(np.log(2))),
    "expm1": (bounded(mp.expm1), Arguments.growth),
    "sinh": (bounded(mp.sinh), Arguments.growth),
    "cosh": (bounded(mp.cosh), Arguments.growth),
    "tanh": (bounded(mp.tanh), Arguments.growth),
    "logistic": (bounded(lambda x: 1 / (1 + mp.exp(-x))), Arguments.growth),
    "sech_squared": (bounded(lambda x: mp.sech(x) ** 2), lambda a: a.growth(2)),
    "log": (mp.log, Arguments.positive),
    "log2": (lambda x: mp.log(x, 2), Arguments.positive),
    "log10": (mp.log10, Arguments.positive),
    "log1p": (mp.log1p, Arguments.above_minus_one),
    "logaddexp": (
        lambda x, y: max(x, y) + mp.log1p(bounded(mp.exp)(-abs(x - y))),
        Arguments.summands,
    ),
    "power": (mp.power, Arguments.powers),
    "sin": (mp.sin, Arguments.angles),
    "cos": (mp.cos, Arguments.angles),
    "tan": (mp.tan, Arguments.angles),
    "arcsin": (mp.asin, Arguments.fractions),
    "arccos": (mp.acos, Arguments.fractions),
    "arcsinh": (mp.asinh, Arguments.growth),
    "arccosh": (mp.acosh, Arguments.above_one),
    "arctanh": (mp.atanh, Arguments.fractions),
    "arctan": (mp.atan, Arguments.angles),
    "arctan2": (mp.atan2, Arguments.points),
    "hypot": (mp.hypot, Arguments.points),
}


@functools.cache
def reference(name, dtype):
    """Shuffled operands, and the true results as a float64 plus a number of ulps."""
    function, choose = CASES[name]
    arguments, info = Arguments(dtype), np.finfo(dtype)
    with np.errstate(all="ignore"), mp.workprec(100):
        operands = np.array(choose(arguments)).astype(dtype)
        usable = np.isfinite(operands).all(axis=0) & (operands[-1] != 0)
        operands = arguments.rng.permutation(operands[:, usable], axis=1)
        exact = [function(*map(mp.mpf, point)) for point in operands.T.tolist()]
        nearest = np.array(exact, float).astype(dtype)
        ulp = np.spacing(np.minimum(abs(nearest), info.max / 1.5)).astype(float)
        rest = [(a - b) / c for a, b, c in zip(exact, nearest.tolist(), ulp.tolist(), strict=True)]
    return operands, nearest, ulp, np.array(rest, float)


def errors_in_ulps(name, dtype, actual):
    _, nearest, ulp, rest = reference(name, dtype)
    with np.errstate(all="ignore"):
        errors = abs((actual.astype(float) - nearest) / ulp - rest)
    return np.where(np.isinf(nearest) & (actual == nearest), 0, errors)


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_within_four_ulps_and_the_same_bits_in_any_lane(processor, dtype):
    loops, built = Loops(processor), {}
    for name in CASES:
        arity = len(reference(name, dtype)[0])
        built[name] = [loops.primitive(name, arity, dtype, n) for n in LANE_COUNTS[processor]]
    loops.compile()
    for name, variants in built.items():
        operands = reference(name, dtype)[0]
        actual, *others = (loop(*operands) for loop in variants)
        errors = errors_in_ulps(name, dtype, actual)
        assert errors.max() <= 4, f"{name}{operands[:, errors.argmax()].tolist()}"
        for other in others:
            assert_same_bits(other, actual, name)


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_results_that_are_floats_come_out_exactly(processor, dtype):
    loops = Loops(processor)
    power = loops.primitive("power", 2, dtype, 4)
    exp2, log2, log10 = (loops.primitive(name, 1, dtype, 4) for name in ("exp2", "log2", "log10"))
    loops.compile()
    info = np.finfo(dtype)
    triples = [(x, y, x**y) for x in range(-300, 300) for y in range(1, 40)]
    x, y, whole = np.array([t for t in triples if 0 < abs(t[2]) < 2**info.nmant], dtype).T
    assert_same_bits(power(x, y), whole)
    assert_same_bits(power(x * x, np.full_like(x, 0.5)), abs(x))
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(np.ones(1, dtype), exponents)
    assert_same_bits(exp2(exponents), twos)
    assert_same_bits(log2(twos), exponents.astype(dtype))
    decades = np.arange(-37, 39)
    assert_same_bits(log10(np.array([f"1e{k}" for k in decades], dtype)), decades.astype(dtype))


def optimised(lanes, formula):
    """The optimised code of an elementwise formula of two float64 terms."""
    loops, dtype = Loops("avx2"), np.dtype(float)
    program = record(lambda x, y: [formula(Term(x), Term(y)).operand], [ArrayType((), dtype)] * 2)

    def body(f, *inputs):
        values = dict(zip(program.inputs, inputs, strict=True))

        def read(x):
            return values[x] if isinstance(x, Var) else constant(register_type(x.dtype, lanes), x)

        for step in program.equations:
            name, operands = step.primitive.name, [*map(read, step.operands)]
            values[step.outputs[0]] = (
                operands[0]
                if step.primitive.traits.identity
                else f.select(*operands)
                if name == "select"
                else emit_elementwise(f, name, operands, step.operands[0].dtype, loops.target)
            )
        return read(program.outputs[0])

    loops.add(body, 2, dtype, dtype, lanes)
    loops.compile()
    return str(loops.optimised)


def fused_multiplications(code):
    return len(re.findall(r"call .*@llvm\.fma", code))


def plus_slope(function, *terms):
    """A function plus its derivative along all of its operands, by the primitive's rule."""
    tangents = [np.ones(())] * len(terms)
    value, slope = ELEMENTWISE[function].jvp([term.operand for term in terms], tangents)
    return Term(value) + Term(slope)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("function", [np.sin, np.cos, np.tanh, np.logaddexp])
def test_a_function_and_its_slope_share_their_polynomials(function, lanes):
    alone = optimised(lanes, lambda *terms: function(*terms[: function.nin]))
    both = optimised(lanes, lambda *terms: plus_slope(function, *terms[: function.nin]))
    assert 10 < fused_multiplications(alone) <= fused_multiplications(both)
    assert fused_multiplications(both) <= fused_multiplications(alone) + 1
    assert not re.search(r"call .*@funcgrad\.(?!libm)", both)


def test_a_long_program_does_not_grow_by_a_kernel_for_each_use():
    def size(uses):
        code = optimised(1, lambda x, _: functools.reduce(lambda y, _: np.sin(y), range(uses), x))
        return len(code.splitlines())

    assert size(200) - size(100) <= 100


def test_the_coefficients_are_those_that_the_script_derives():
    script = Path(__file__).parents[2] / "scripts" / "derive_coefficients.py"
    printed = subprocess.check_output([sys.executable, "-X", "utf8", script], encoding="utf-8")
    assert printed == Path(coefficients.__file__).read_text(encoding="utf-8")
