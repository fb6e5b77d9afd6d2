"""Each primitive's rules, against finite differences, the inner product and a loop over lanes."""

import itertools
import math

import numpy as np
import pytest

from funcgrad import primitives as p
from funcgrad.autodiff import (
    batch_program,
    call,
    jvp_program,
    linearize_program,
    transpose_program,
)
from funcgrad.autodiff.flags import spread
from funcgrad.ir import Primitive, bind, check_program, evaluate, record, type_of
from funcgrad.primitives import linalg
from funcgrad.transforms.jit import disable_jit


def real(*shape, low=0.2, high=0.9):
    return lambda rng: np.asarray(rng.uniform(low, high, shape))


def signed(*shape):
    return lambda rng: np.asarray(real(*shape)(rng) * rng.choice([-1, 1], shape))


def index(*shape, below):
    return lambda rng: np.asarray(rng.integers(0, below, shape))


def elementwise_case(function, primitive):
    name = function.__name__
    count = getattr(function, "nin", 2 if name == "multiply_absorbing" else 1)
    if name.startswith("bitwise") or name in ("invert", "left_shift", "right_shift", "gcd"):
        draw = index(4, below=9)
    elif name == "arccosh":
        draw = real(4, low=1.2, high=3)
    else:
        draw = real(4) if name.startswith("log") or name in ("sqrt", "power") else signed(4)
    return lambda *xs: bind(primitive, *xs), *[draw] * count


def checked(x):
    p.check(np.isfinite(p.Term(x)).operand, ValueError, "not finite")
    return p.negative(x)


def called(x, y):
    def inner(a, b):
        return [p.scale(np.sin(p.Term(a)).operand, b)]

    return call(record(inner, [type_of(x), type_of(y)]), [x, y])[0]


WINDOW = range(3, -1, -2), range(1, 3)
CASES = {each.name: elementwise_case(function, each) for function, each in p.ELEMENTWISE.items()}
CASES |= {
    "select": (
        lambda c, x, y: p.select(p.convert(c, bool), x, y),
        index(4, below=2),
        *[real(4)] * 2,
    ),
    "convert": (lambda x: p.convert(p.convert(x, np.longdouble), np.float64), real(3)),
    "stop_gradient": (lambda x: p.scale(x, p.stop_gradient(np.sign(p.Term(x)).operand)), signed(3)),
    "iota": (lambda x: p.scale(x, p.convert(p.iota((2, 3), 1), float)), real(2, 3)),
    "broadcast": (lambda x: p.broadcast(x, (2, 3, 4)), real(3, 1)),
    "broadcast to nothing": (lambda x: p.broadcast(x, (0, 3)), real(1, 3)),
    "reshape": (lambda x: p.reshape(x, (3, 2)), real(2, 3)),
    "transpose": (lambda x: p.transpose(x, (2, 0, 1)), real(2, 3, 4)),
    "window": (lambda x: p.take_window(x, WINDOW), real(4, 3)),
    "empty window": (lambda x: p.take_window(x, (range(2, 2),)), real(4)),
    "concatenate": (lambda x, y: p.concatenate([x, y, x], 1), real(2, 1), real(2, 3)),
    "gather": (lambda x, i: p.gather(x, [i], (1,)), real(2, 3), index(2, 3, below=3)),
    "gather one": (lambda x, i: p.gather(x, [i], (0,)), real(3), index(below=3)),
    "gather two axes": (
        lambda x, i, j: p.gather(x, [i, j], (0, 2)),
        real(3, 2, 3),
        *[index(5, below=3)] * 2,
    ),
    "matmul": (lambda x, y: p.contract(x, y, ("bij", "jkb", "kbi")), real(2, 3, 4), real(4, 5, 2)),
    "outer": (lambda x, y: p.contract(x, y, ("i", "j", "ij")), real(2), real(3)),
    "dot with itself": (lambda x: p.contract(x, x, ("i", "i", "")), real(3)),
    "empty dot": (lambda x, y: p.contract(x, y, ("ij", "j", "i")), real(2, 0), real(0)),
    "empty product": (lambda x: p.reduce(x, "multiply", (1,)), real(2, 0)),
    "check": (checked, real(3)),
    "call": (called, real(3), real(3)),
    "call with a repeat": (lambda x: p.add(called(x, x), x), real(3)),
}
for op in ("add", "multiply", "maximum", "minimum"):
    CASES[f"reduce {op}"] = lambda x, op=op: p.reduce(x, op, (0, 2)), signed(3, 2, 3)
    CASES[f"accumulate {op}"] = lambda x, op=op: p.accumulate(x, op, 1), signed(2, 5)
for mode in ("set", "add"):
    CASES[f"update {mode}"] = (
        lambda x, y, mode=mode: p.update_window(x, y, WINDOW, mode),
        real(4, 3),
        real(2, 2),
    )
    for length, shape in [(3, (5,)), (20, (3,)), (3, ())]:  # two ways to find the last writer
        CASES[f"scatter {mode} {shape} into {length}"] = (
            lambda x, y, i, mode=mode: p.scatter(x, y, [i], (1,), mode),
            real(2, length),
            real(*shape, 2),
            index(*shape, below=2),
        )


def regular(size):
    """Well conditioned, with distinct eigenvalues, and positive definite by its lower triangle."""
    return lambda rng: signed(size, size)(rng) / size + np.diag(np.arange(size) + 1.0)


def slope_of(function):
    """The derivative along the second operand, for primitives that only rules bind."""

    def slope(x, direction):
        program = record(lambda x: [function(x)], [type_of(x)])
        return evaluate(jvp_program(program, (True,)).program, [x, direction])[1]

    return slope


def determinant(a):
    return linalg.determinant(linalg.factored(a))


def pseudoinverse(a):
    return linalg.as_pseudoinverse(a, linalg.inverse(linalg.factored(p.stop_gradient(a))))


CASES |= {
    "solve": (lambda a, b: linalg.solve(linalg.factored(a), b), regular(3), real(3, 2)),
    "lu": (lambda a, b: linalg.lu_solve(*linalg.lu(a), b, flipped=True), regular(3), real(3, 2)),
    "log_determinant": (lambda a: linalg.log_determinant(linalg.factored(a)), regular(3)),
    "determinant": (determinant, regular(3)),
    "adjugate": (slope_of(determinant), lambda rng: regular(4)(rng) / 2, real(4, 4)),
    "cholesky": (linalg.cholesky, regular(3)),
    "qr": (lambda a: linalg.qr(a)[0], regular(3)),
    "svd": (lambda a: linalg.svd(a)[1], regular(3)),
    "over_gap": (slope_of(lambda a: linalg.eigh(a)[1]), regular(3), real(3, 3)),
    "pseudoinverse": (pseudoinverse, regular(3)),
}


def program_of(name):
    function, *draws = CASES[name]
    rng = np.random.default_rng(0)
    arrays = [draw(rng) for draw in draws]
    return record(lambda *xs: [function(*xs)], map(type_of, arrays)), arrays, rng


def choices(allowed):
    """Every way to flag at least one of the allowed places."""
    options = [(False, True) if flag else (False,) for flag in allowed]
    return list(itertools.product(*options))[1:]


def run(program, arrays):
    check_program(program)
    with disable_jit():
        results = evaluate(program, arrays)
    assert [type_of(result) for result in results] == program.output_types
    return results


def assert_jvp_is_the_slope(program, arrays, live, rng):
    jvp = jvp_program(program, live)
    steps = [np.asarray(rng.normal(size=x.shape)) for x in itertools.compress(arrays, live)]

    def at(distance):
        pairs = zip(arrays, spread(steps, live), strict=True)
        return run(program, [x if v is None else np.asarray(x + distance * v) for x, v in pairs])

    results = run(jvp.program, arrays + steps)
    slopes = spread(results[len(jvp.live) :], jvp.live)
    for y, dy, exact, above, below in zip(
        results, slopes, at(0), at(1e-6), at(-1e-6), strict=False
    ):
        np.testing.assert_array_equal(y, exact)
        expected = (above.astype(float) - below) / 2e-6
        np.testing.assert_allclose(0 if dy is None else dy, expected, rtol=1e-6, atol=1e-8)
    return jvp.program, arrays + steps


@pytest.mark.parametrize("name", CASES)
def test_jvp_matches_finite_differences_to_second_order(name):
    program, arrays, rng = program_of(name)
    for live in choices(x.dtype.kind == "f" for x in arrays):
        derived, point = assert_jvp_is_the_slope(program, arrays, live, rng)
        assert_jvp_is_the_slope(derived, point, tuple(x.dtype.kind == "f" for x in point), rng)


@pytest.mark.parametrize("name", CASES)
def test_transposition_keeps_the_inner_product(name):
    program, arrays, rng = program_of(name)
    for live in choices(x.dtype.kind == "f" for x in arrays):
        split = linearize_program(program, live)
        residuals = split.residuals(arrays, run(split.known, arrays))
        steps, starts = (
            [np.asarray(rng.normal(size=x.shape)) for x in itertools.compress(arrays, live)]
            for _ in range(2)
        )
        slopes = run(split.linear, residuals + steps)
        weights = [np.asarray(rng.normal(size=slope.shape)) for slope in slopes]
        held = (True,) * len(steps)
        linear = (False,) * len(residuals) + held
        transposed = transpose_program(split.linear, linear, (True,) * len(slopes), held)
        sums = run(transposed.program, residuals + starts + weights)
        backward = sum(map(np.vdot, sums, steps)) - sum(map(np.vdot, starts, steps))
        assert math.isclose(backward, sum(map(np.vdot, weights, slopes)), abs_tol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_batching_matches_a_loop(name):
    program, arrays, rng = program_of(name)
    for flags in choices([True] * len(arrays)):
        draws = list(zip(CASES[name][1:], arrays, flags, strict=True))
        lanes = [[draw(rng) if flag else x for draw, x, flag in draws] for _ in range(3)]
        stacked = [np.stack([lane[k] for lane in lanes]) for k in range(len(arrays))]
        inputs = [y if flag else x for x, y, flag in zip(arrays, stacked, flags, strict=True)]
        (found,) = run(batch_program(program, 3, flags).program, inputs)
        expected = np.stack([run(program, lane)[0] for lane in lanes])
        np.testing.assert_allclose(found, expected, rtol=1e-14, strict=True)


def test_every_primitive_has_a_case():
    used = {each.primitive.name for name in CASES for each in program_of(name)[0].equations}
    with_users_rules = {"callback", "custom_jvp", "custom_vjp", "pullback"}  # test_custom_rules.py
    control_flow = {"checkpoint", "cond", "scan", "while"}  # test_control_transforms.py
    assert used == set(Primitive.registry) - with_users_rules - control_flow
