import functools
import math
import pickle

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg
from funcgrad.ir import check_program

HERE = r"test_custom_rules.py:\d+: .*"
X = np.array([0.3, -1.2, 2.0])


# The rules are twice the true derivative, so that a result shows whether they were used.
@fg.custom_jvp
def forward_sine(x):
    return np.sin(x)


@forward_sine.defjvp
def _(primals, tangents):
    return forward_sine(*primals), 2 * np.cos(primals[0]) * tangents[0]


@fg.custom_vjp
def reverse_sine(x):
    return np.sin(x)


reverse_sine.defvjp(lambda x: (reverse_sine(x), np.cos(x)), lambda cosine, g: (2 * cosine * g,))

SINES = pytest.mark.parametrize("sine", [forward_sine, reverse_sine], ids=["jvp", "vjp"])


def total(function):
    return lambda *args: np.sum(function(*args))


@SINES
@pytest.mark.parametrize("wrap", [lambda f: f, fg.vmap, fg.jit, lambda f: fg.vmap(fg.jit(f))])
def test_rule_survives_transforms_on_either_side(sine, wrap):
    assert_allclose(wrap(sine)(X), np.sin(X))
    assert_allclose(fg.grad(total(wrap(sine)))(X), 2 * np.cos(X))
    assert_allclose(wrap(fg.grad(total(sine)))(X), 2 * np.cos(X))
    assert_allclose(fg.jacobian(wrap(sine))(X), np.diag(2 * np.cos(X)))
    check_program(fg.trace(fg.grad(total(wrap(sine))))(X)._staged.program)


LOOPS = {
    "scan": lambda f, x: fg.scan(lambda y, _: (f(y), None), x, length=2)[0],
    "while_loop": lambda f, x: fg.while_loop(
        lambda state: state[0] < 2, lambda state: (state[0] + 1, f(state[1])), (0, x)
    )[1],
    "cond": lambda f, x: fg.cond(x < 5, lambda y: f(f(y)), np.zeros_like, x),
    "checkpoint": lambda f, x: f(fg.checkpoint(f)(x)),
}


@SINES
@pytest.mark.parametrize("loop", LOOPS)
def test_rule_survives_control_flow(sine, loop):
    twice = functools.partial(LOOPS[loop], sine)
    slope = 4 * np.cos(np.sin(X)) * np.cos(X)
    curvature = -8 * np.sin(np.sin(X)) * np.cos(X) ** 2 - 4 * np.cos(np.sin(X)) * np.sin(X)
    assert_allclose(fg.jit(fg.vmap(fg.grad(twice)))(X), slope)
    assert_allclose(fg.jacobian(fg.vmap(twice))(X), np.diag(slope))
    assert_allclose(fg.hessian(total(fg.vmap(twice)))(X), np.diag(curvature))


def test_a_function_and_its_rules_are_rewritten():
    exponential = fg.custom_jvp(plain_exponential)
    exponential.defjvps(plain_slope)
    assert_allclose(fg.value_and_grad(exponential)(1.0), (np.e, np.cos(1)))


def plain_exponential(x):
    return math.exp(x)


def plain_slope(dx, _, x):
    return math.cos(x) * dx


@SINES
def test_higher_orders_use_the_rule_again(sine):
    def f(x):
        return np.sum(sine(x) ** 2)

    second = 8 * np.cos(X) ** 2 - 4 * np.sin(X) ** 2
    assert_allclose(fg.vmap(fg.grad(fg.grad(f)))(X), second)
    assert_allclose(fg.hessian(f)(X), np.diag(second))
    assert_allclose(fg.hvp(f)(X, X), second * X)


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit, fg.vmap])
def test_forward_mode_refuses_a_reverse_rule_while_tracing(wrap):
    f = wrap(reverse_sine)
    for mode in (fg.jacfwd(f), lambda x: fg.jvp(f, (x,), (x,)), lambda x: fg.linearize(f, x)[1](x)):
        with pytest.raises(fg.TracingError, match=r"\.py:\d+: reverse_sine has a custom_vjp rule"):
            fg.trace(mode)(X)


def test_trees_keywords_defaults_and_none_cotangents():
    @fg.custom_vjp
    def f(point, count, scale=2.0):
        return {"area": point["x"] * point["y"] * scale, "count": count + 1}

    def backward(point, g):
        return {"x": 10 * g["area"] * point["y"], "y": None}, None, None

    f.defvjp(lambda point, count, scale: (f(point, count, scale), point), backward)
    gradient = fg.grad(lambda point: f(point, count=3)["area"])({"x": 2.0, "y": 3.0})
    assert gradient == {"x": 30.0, "y": 0.0}


def test_a_numpy_routine_takes_a_rule_for_the_arguments_given():
    peak = fg.custom_jvp(np.max)
    peak.defjvps(lambda dx, _, x: np.sum(dx))
    value, slope = fg.jit(fg.value_and_grad(peak))(X)
    assert value == 2
    assert_array_equal(slope, np.ones(3))


def test_vmap_sums_the_cotangent_of_an_unmapped_argument():
    product = fg.custom_vjp(lambda a, b: a * b)
    product.defvjp(lambda a, b: (a * b, (a, b)), lambda saved, g: (g * saved[1], 3 * g * saved[0]))
    da, db = fg.grad(total(fg.vmap(product, (0, None))), (0, 1))(X, 5.0)
    assert_allclose(da, 5)
    assert_allclose(db, 3 * X.sum())


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit])
def test_nondiff_arguments_lead_the_rules(wrap):
    @functools.partial(fg.custom_jvp, nondiff_argnums=(0, 2))
    def apply(function, x, factor):
        return function(x)

    apply.defjvp(lambda function, factor, xs, dxs: (function(*xs), factor * dxs[0]))

    @functools.partial(fg.custom_vjp, nondiff_argnames=("factor",))
    def identity(x, factor):
        return x

    identity.defvjp(lambda x, factor: (x, None), lambda factor, _, g: (factor * g,))
    assert wrap(fg.grad(lambda x, k: apply(np.exp, identity(x, 3), k)))(1.0, 7.0) == 21


def test_a_derivative_is_not_lost_in_a_nondiff_argument():
    product = fg.custom_jvp(lambda a, x: a * x, nondiff_argnums=(0,))
    product.defjvp(lambda a, xs, dxs: (product(a, *xs), a * dxs[0]))
    with pytest.raises(fg.TracingError, match=HERE + "nondiff_argnums"):
        fg.grad(lambda x: product(x, x))(3.0)
    assert fg.grad(lambda x: product(fg.stop_gradient(x), x))(3.0) == 3


def test_an_absent_tangent_adds_no_nan():
    power = fg.custom_jvp(lambda x, y: x**y)
    power.defjvps(lambda dx, _, x, y: dx * y * x ** (y - 1), lambda dy, z, x, y: dy * z * np.log(x))
    assert fg.grad(power)(-3.0, 2.0) == -6
    assert fg.jvp(power, (-3.0, 2.0), (1.0, 0.0)) == (9, -6)
    assert_allclose(fg.grad(power, 1)(3.0, 2.0), 9 * np.log(3))


def halved_by_iteration(b):
    return fg.while_loop(lambda y: abs(2 * y - b) > 1e-12, lambda y: y + (b - 2 * y) / 4, 0 * b)


NOT_TRANSPOSABLE = {  # each with its value at 2
    "tanh": (np.tanh, np.tanh(2)),
    "under jit": (fg.jit(lambda t: t * t), 4),
    "if": (lambda t: t if t > 1 else 3 * t, 2),
    "max": (lambda t: np.max(np.stack([t, -t])), 2),
    "whole part": (lambda t: (0.7 * t).astype(int) * 1.0, 1),
    "later step": (lambda t: fg.fori_loop(0, 2, lambda i, y: y * t, 1.0), 4),
    "iteration": (halved_by_iteration, 1),
    "callback": (lambda t: fg.pure_callback(np.negative, t, t), -2),
}


@pytest.mark.parametrize("name", NOT_TRANSPOSABLE)
def test_a_rule_that_cannot_be_transposed_serves_forward_mode_only(name):
    (apply, expected), f = NOT_TRANSPOSABLE[name], fg.custom_jvp(lambda x: x)
    f.defjvps(lambda dx, _, x: x * apply(dx))

    def slope(x, f=f):
        return fg.jvp(f, (x,), (np.full(np.shape(x), 2.0),))[1]

    assert_allclose(slope(3.0), 3 * expected)
    assert_allclose(fg.jit(lambda x: slope(x, fg.vmap(f)))(X), X * expected)
    for wrap in (lambda f: f, fg.jit, lambda f: lambda x: fg.fori_loop(0, 2, lambda i, y: f(y), x)):
        with pytest.raises(fg.TracingError, match=HERE + "cannot transpose the jvp rule"):
            fg.grad(wrap(f))(1.0)


def test_an_iterative_rule_has_second_derivatives_and_sparse_ones():
    f = fg.custom_jvp(lambda x: x**3 / 2)
    f.defjvps(lambda dx, _, x: 3 * x**2 * halved_by_iteration(dx))
    assert_allclose(fg.jacobian(f)(2.0), 6)
    assert_allclose(fg.grad(fg.jacfwd(f))(2.0), 6)
    assert_allclose(fg.sparse_jacobian(fg.vmap(f))(X).toarray(), np.diag(1.5 * X**2))


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit, fg.checkpoint])
def test_a_linear_function_can_be_its_own_rule(wrap):
    solve = fg.custom_jvp(lambda a, b: np.linalg.solve(a, b))

    @solve.defjvp
    def _(primals, tangents):
        (a, b), (da, db) = primals, tangents
        x = solve(a, b)
        return x, wrap(solve)(a, db - da @ x)

    def loss(x, solve):
        return np.sum(solve(np.diag(3 + x) + 0.5, x) ** 2)

    for transform in (fg.grad, fg.jacfwd, fg.hessian):
        assert_allclose(transform(loss)(X, solve), transform(loss)(X, np.linalg.solve))


def test_a_linear_callback_can_be_its_own_rule_in_forward_mode():
    running = fg.custom_jvp(lambda x: fg.pure_callback(np.cumsum, x, x))
    running.defjvp(lambda xs, dxs: (running(*xs), running(*dxs)))
    assert_array_equal(fg.jacobian(running)(X), np.tri(3))
    curvature = fg.jacfwd(fg.jacfwd(lambda x: running(x**2)[1]))(X)
    assert_array_equal(curvature, np.diag([2.0, 2.0, 0.0]))


def test_a_rule_may_loop_and_branch_on_its_primals():
    def power(x, y):
        y = fg.while_loop(lambda c: c[0] < 20, lambda c: (c[0] * x, c[1] * x), (x, y))[1]
        return fg.cond(x > 0, lambda: fg.fori_loop(0, 2, lambda i, y: y / x, y), lambda: -y)

    f = fg.custom_jvp(lambda x: x)
    f.defjvps(lambda dx, _, x: power(x, dx))
    assert fg.grad(f)(2.0) == 4


def closing(x, in_body, in_rule):
    f = fg.custom_jvp(lambda x: x * in_body)
    f.defjvp(lambda xs, dxs: (f(*xs), dxs[0] * in_rule))
    return f(x)


def test_closures_over_traced_values():
    assert_allclose(fg.vmap(fg.grad(closing))(X, X, 2 * X), 2 * X)
    assert_allclose(fg.grad(total(fg.vmap(closing)))(X, X, 2 * X), 2 * X)
    assert fg.grad(fg.jit(closing))(1.0, 2.0, 3.0) == 3
    assert fg.grad(fg.grad(closing), 2)(1.0, 2.0, 3.0) == 1
    with pytest.raises(fg.TracingError, match=HERE + "closes over a value that is being differ"):
        fg.grad(closing, 1)(1.0, 2.0, 3.0)
    with pytest.raises(fg.TracingError, match=HERE + "first derivative only"):
        fg.hessian(total(fg.vmap(lambda x, k: closing(x, 2.0, k) ** 2)))(X, X)


def test_python_branches_in_a_rule():
    f = fg.custom_jvp(lambda x: x if x > 0 else 0 * x)
    f.defjvps(lambda dx, _, x: 2 * dx if x > 0 else 3 * dx)
    assert [fg.grad(f)(x) for x in (1.0, -1.0)] == [2, 3]


@pytest.mark.parametrize(
    ("kind", "rules", "message"),
    [
        ("jvp", None, "has no rule yet"),
        ("jvp", [lambda xs, dxs: dxs[0]], "return a pair"),
        ("jvp", [lambda xs, dxs: (xs[0][:2], dxs[0])], r"returns f64\[3\], but its rule gives"),
        ("jvp", [lambda xs, dxs: (xs[0], dxs[0][:2])], r"gives f64\[2\] as tangent"),
        ("jvp", [lambda xs, dxs: (xs[0], np.cos(xs[0]))], "ignores its tangents"),
        ("vjp", [lambda x: (x, None), lambda _, g: g], "tuple of as many cotangents"),
        ("vjp", [lambda x: (x, None), lambda _, g: (g.sum(),)], r"f64\[\] as cotangents\[0\]"),
    ],
)
def test_a_faulty_rule_is_reported_when_it_is_needed(kind, rules, message):
    f = getattr(fg, f"custom_{kind}")(lambda x: x)
    if rules:
        getattr(f, f"def{kind}")(*rules)
    assert_array_equal(fg.vmap(f)(X), X)
    with pytest.raises(fg.TracingError, match=HERE + message):
        fg.grad(total(f))(X)


def tripled(dx, result, x):
    return 3 * dx


def test_pickles_keep_the_rule():
    assert pickle.loads(pickle.dumps(reverse_sine)) is reverse_sine
    f = fg.custom_jvp(np.exp)
    f.defjvps(tripled)
    assert pickle.loads(pickle.dumps(fg.grad(f)))(1.0) == 3


@functools.partial(fg.custom_jvp, nondiff_argnums=(0,))
def bessel(order, x):
    return fg.pure_callback(lambda x: scipy.special.jv(order, x), x, x)


@bessel.defjvp
def _(order, xs, dxs):
    return bessel(order, *xs), dxs[0] * (bessel(order - 1, *xs) - bessel(order + 1, *xs)) / 2


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit])
def test_a_callback_with_a_rule_has_every_derivative(wrap):
    f = bessel
    for n in range(3):
        assert_allclose(wrap(fg.vmap(f, (None, 0)))(2, X), scipy.special.jvp(2, X, n))
        f = fg.grad(f, 1)


def test_a_callback_gets_private_trees_once_for_each_lane():
    seen = []

    def callback(point, *, label):
        seen.append((type(point["x"]), type(point["all"]), label))
        point["all"] += 1
        return {"sum": point["x"] + point["all"], "count": len(seen)}

    def f(x, everything):
        like = {"sum": everything, "count": 0}
        return fg.pure_callback(callback, like, {"x": x, "all": everything}, label="lane")

    result = fg.vmap(f, (0, None))(X, X)
    assert_allclose(result["sum"], X[:, None] + X + 1)
    assert_array_equal(result["count"], [1, 2, 3])
    assert seen == [(np.float64, np.ndarray, "lane")] * 3


@pytest.mark.parametrize("wrap", [fg.vmap, fg.jit])
def test_callback_errors(wrap):
    def fail(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        wrap(lambda x: fg.pure_callback(fail, x, x))(X)
    with pytest.raises(fg.TracingError, match=HERE + "dtype float32, but result_like promises"):
        wrap(lambda x: fg.pure_callback(np.float32, x, x))(X)
    with pytest.raises(fg.TracingError, match=HERE + "should nest as"):
        wrap(lambda x: fg.pure_callback(np.sin, (x, x), x))(X)
    with pytest.raises(fg.TracingError, match=HERE + r"pure_callback\(sin\) has no derivative"):
        fg.grad(total(wrap(lambda x: fg.pure_callback(np.sin, x, x))))(X)


def test_a_python_scalar_stays_weak_through_a_function_with_a_rule():
    double = fg.custom_jvp(lambda a: 2 * a)
    double.defjvps(lambda da, _, a: 2 * da)

    def f(a, x):
        return np.sum(double(a) * x)

    x = X.astype(np.float32)
    value, slope = fg.value_and_grad(f)(1.5, x)
    assert f(1.5, x).dtype == fg.jit(f)(1.5, x).dtype == value.dtype == np.float32
    assert_allclose(slope, 2 * x.sum(), rtol=1e-6)


def test_a_rule_may_be_the_jvp_of_eigenvectors():
    def logarithm(a):
        values, vectors = np.linalg.eigh(a)
        return (vectors * np.log(values)) @ vectors.T

    f = fg.custom_jvp(logarithm)
    f.defjvp(lambda primals, tangents: fg.jvp(logarithm, primals, tangents))
    a = np.array([[2.0, 0.5], [0.5, 1.0]])
    assert_allclose(fg.jacrev(f)(a), fg.jacfwd(logarithm)(a), atol=1e-14)
    assert_allclose(fg.jvp(f, (np.eye(2),), (a,))[1], a)


def test_a_rule_stays_transposable_where_lanes_take_different_steps():
    def divided(y, steps):
        return fg.fori_loop(0, steps, lambda i, y: np.linalg.solve(2 * np.eye(2), y), y)

    f = fg.custom_jvp(divided)
    f.defjvp(lambda primals, tangents: (f(*primals), divided(tangents[0], primals[1])))
    slopes = fg.grad(lambda ys: np.sum(fg.vmap(f)(ys, np.arange(3))))(np.ones((3, 2)))
    assert_array_equal(slopes, [[1, 1], [0.5, 0.5], [0.25, 0.25]])
