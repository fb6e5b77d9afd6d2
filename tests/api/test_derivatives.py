import cProfile
import itertools
import queue

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg
from funcgrad.ir import Primitive
from funcgrad.options import using_options

HERE = r"test_derivatives.py:\d+: .*"
X = np.array([0.5, -1.0, 2.0])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit], ids=["plain", "jit"])
def test_the_worked_examples(wrap):
    assert wrap(fg.grad(lambda a, b: (a + b) * (b + 1), (0, 1)))(2, 1) == (2, 5)
    assert fg.grad(wrap(lambda a, b, c: (a + b) * (b + c)), (0, 1, 2))(1, 2, 3) == (5, 8, 3)
    product = wrap(lambda x: x @ [[3, 4], [5, 6]])
    _, pullback = fg.vjp(product, np.array([1.0, 2.0]))
    assert [pullback(row)[0].tolist() for row in ([1, 0], [0, 1])] == [[3, 5], [4, 6]]
    assert fg.jacobian(product)(np.array([1.0, 2.0])).tolist() == [[3, 5], [4, 6]]


def test_derivatives_match_scipys_closed_forms():
    v, slope = np.array([1.0, 2.0, 3.0]), scipy.optimize.rosen_der(X)
    assert_allclose(fg.grad(rosenbrock)(X), slope)
    assert_allclose(fg.jvp(rosenbrock, (X,), (v,)), (rosenbrock(X), slope @ v))
    assert_allclose(fg.linearize(rosenbrock, X)[1](v), slope @ v)
    assert_allclose(fg.hvp(rosenbrock)(X, v), scipy.optimize.rosen_hess_prod(X, v))
    assert_allclose(fg.hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X))


DERIVATIVES = [
    fg.grad,
    fg.jacfwd,
    fg.jacrev,
    lambda f: lambda x: fg.jvp(f, (x,), (1.0,))[1],
    lambda f: lambda x: fg.linearize(f, x)[1](1.0),
    lambda f: lambda x: fg.vmap(fg.grad(f))(x * np.ones(2))[1],
]


def test_derivatives_compose_in_any_order():
    for first, second, third in itertools.product(DERIVATIVES, repeat=3):
        assert_allclose(first(second(third(lambda x: x * np.exp(x))))(0.5), 3.5 * np.exp(0.5))


def test_nested_derivatives_do_not_confuse_their_variables():
    for outer, inner in itertools.product(DERIVATIVES, repeat=2):
        assert outer(lambda x, d=inner: x * d(lambda y: x + y)(1.0))(1.0) == 1
        assert outer(lambda x, d=inner: x * d(lambda y: x * y)(x))(3.0) == 6


def test_trees_aux_and_keywords():
    def loss(scale, params, *, power):
        return scale * params["w"][0] ** power, {"w": params["w"][0] * 2, "note": "fine"}

    params = {"w": [3.0, X], "none": None}
    (value, aux), slope = fg.value_and_grad(loss, -1, has_aux=True)(2, params, power=2)
    assert (value, aux) == (18, {"w": 6, "note": "fine"})
    assert slope["w"][0] == 12 and slope["none"] is None
    assert_array_equal(slope["w"][1], np.zeros(3), strict=True)


def test_aux_comes_last_and_carries_outer_derivatives():
    def pair(x):
        return x**2, x**3

    assert fg.grad(pair, has_aux=True)(2.0) == (4, 8)
    assert fg.jvp(pair, (2.0,), (1.0,), has_aux=True) == (4, 4, 8)
    assert (
        fg.vjp(pair, 2.0, has_aux=True)[::2] == fg.linearize(pair, 2.0, has_aux=True)[::2] == (4, 8)
    )
    assert fg.grad(lambda x: fg.grad(pair, has_aux=True)(x)[1])(2.0) == 12


def test_other_arguments_arrive_as_they_are():
    table, seen = {"data": X}, []
    fg.grad(lambda x, a, b: seen.extend([a, b]) or x)(1.0, table, b=X)
    assert seen[0] is table and seen[1] is X


def square_root(a):
    x = a
    while abs(x * x - a) > 1e-14:
        x = (x + a / x) / 2
    return x if a > 1 else 0


def test_python_branches_on_values_at_every_order():
    slope = fg.grad(square_root)
    assert_allclose([slope(4.0), slope(0.5), slope(9.0)], [1 / 4, 0, 1 / 6])
    assert_allclose(fg.grad(slope)(4.0), -1 / 32)
    assert_allclose(fg.hessian(square_root)(4.0), -1 / 32)


def test_what_a_branch_computed_is_not_computed_again(monkeypatch):
    calls = []
    monkeypatch.setattr(
        Primitive.registry["exp"], "evaluate", lambda x: calls.append(x) or np.exp(x)
    )
    assert fg.grad(lambda x: y if (y := np.exp(x)) > 0 else x)(0.0) == 1
    assert len(calls) == 1


def test_dtypes_follow_numpy():
    single = X.astype(np.float32)
    value, (dx, dscale) = fg.value_and_grad(lambda x, s: np.sum(x * s), (0, 1))(single, 2)
    assert (type(value), dx.dtype, type(dscale)) == (np.float32, np.float32, np.float64)
    assert fg.jvp(np.sin, (single,), (np.ones(3),))[1].dtype == np.float32
    assert type(fg.value_and_grad(lambda s: np.sum(single * s))(np.float64(2))[0]) is np.float64


def test_a_python_int_is_a_float_of_any_size():
    assert fg.grad(lambda x: x * x)(10**20) == 2e20


def test_integer_results_have_zero_derivatives():
    assert fg.jvp(lambda x: (np.argmax(x), x[0]), (X,), (X,)) == ((2, 0.5), (0, 0.5))
    assert fg.vjp(lambda x: (np.argmax(x), x[0]), X)[1]((None, 1.0))[0].tolist() == [1, 0, 0]


def test_results_are_fresh_and_writable():
    x, v = X.copy(), np.ones(3)
    out, pullback = fg.vjp(lambda a, b: (a + b, a, a), x, x)
    arrays = [x, v, *out, *pullback((v, 0 * v, 0 * v)), *fg.jvp(lambda a: a, (x,), (v,))]
    arrays += [*fg.grad(lambda a, b: np.sum(a), (0, 1))(x, x), fg.stop_gradient(x)]
    assert all(type(array) is np.ndarray and array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


def test_a_pullback_is_unmoved_by_later_writes():
    x, weights = X.copy(), np.ones(3)
    out, pullback = fg.vjp(lambda x: np.exp(x * x * weights), x)
    x[:] = weights[:] = out[:] = pullback(np.ones(3))[0][:] = 7
    assert_allclose(pullback(np.ones(3))[0], 2 * X * np.exp(X * X))
    assert_allclose(fg.vmap(pullback)(np.eye(3))[0], np.diag(2 * X * np.exp(X * X)))


def test_stop_gradient_holds_at_every_order():
    assert fg.hessian(lambda x: x**2 * fg.stop_gradient({"k": x})["k"])(3.0) == 6


def test_an_unselected_infinity_does_not_spoil_the_derivative():
    def function(x):
        return np.where(x > 0, np.sqrt(x), 0.0)

    for mode in (fg.jacfwd, fg.jacrev):
        assert_array_equal(mode(function)(np.array([0.0, -1.0, 4.0])), np.diag([0, 0, 0.25]))


MATRIX = np.arange(6.0).reshape(2, 3)
ODD_ARRAYS = {
    "empty": np.zeros((0, 3)),
    "strided": MATRIX[::-1, ::2],
    "fortran": np.asfortranarray(MATRIX),
    "read-only": np.broadcast_to(X, (2, 3)),
    "byte-swapped": MATRIX.astype(MATRIX.dtype.newbyteorder()),
}


@pytest.mark.parametrize("odd", ODD_ARRAYS.values(), ids=ODD_ARRAYS)
def test_odd_arrays_act_as_clean_ones(odd):
    clean, slope = np.array(odd, float, order="C"), fg.grad(lambda x: np.sum(x.reshape(-1) ** 2))
    for function in (slope, fg.jit(slope), fg.vmap(slope)):
        assert_array_equal(function(odd), 2 * clean, strict=True)
    assert_array_equal(fg.vjp(np.square, odd)[1](odd)[0], 2 * clean**2, strict=True)


def differentiate_a_chain(length):
    def chain(x):
        y = x
        for _ in range(length):
            y = y + x
        return y if y > 0 else -y

    with using_options(most_interpreted=10**6, many_operations=250_000):  # so that it unrolls
        assert fg.value_and_grad(chain)(2.0) == (2 * length + 2, length + 1)


def test_a_long_chain_hits_no_recursion_limit():
    differentiate_a_chain(20_000)


def test_the_work_on_a_chain_grows_as_its_length():
    def calls(length):
        with fg.disable_jit(), cProfile.Profile() as profile:  # so that none is rehearsed
            differentiate_a_chain(length)
        return sum(each.callcount for each in profile.getstats())

    calls(10)  # which fills caches
    short, middle, long = map(calls, [500, 1000, 1500])
    assert long - middle == pytest.approx(middle - short, rel=0.01)


def write_into_an_ndarray(x):
    np.ndarray.__setitem__(np.zeros(3), 0, x)  # as a library would, without hooks
    return x


def write_into_the_argument(x):
    x += 1
    return x.sum()


REFUSALS = {
    "needs a scalar.*f64.3.*jacobian or vjp": lambda: fg.grad(np.sin)(X),
    "needs a scalar.*has_aux": lambda: fg.grad(lambda x: (x, x))(1.0),
    "needs a scalar.*None": lambda: fg.grad(lambda x: None)(1.0),
    "must return a pair": lambda: fg.grad(np.sin, has_aux=True)(1.0),
    r"args\[0\]\['n'\], which is of type int64": lambda: fg.grad(len)({"n": np.arange(3)}),
    "of type bool": lambda: fg.grad(np.sin)(True),
    r"args\[0\]\[1\], which is of type str": lambda: fg.grad(len)([1.0, "a"]),
    "needs real outputs": lambda: fg.grad(np.sin)(1j),
    "masked": lambda: fg.grad(np.sum)(np.ma.array(X)),
    "argnums=1": lambda: fg.grad(np.sin, 1)(1.0),
    "takes a function": lambda: fg.grad(1.0),
    "as tuples": lambda: fg.jvp(np.sin, X, X),
    "a point and a vector": lambda: fg.hvp(np.sum)(X),
    r"tangents\[0\] is f64\[\]": lambda: fg.jvp(np.sin, (X,), (1.0,)),
    "tangents should nest": lambda: fg.jvp(np.sin, (X,), (X, X)),
    r"cotangent is f64\[2\]": lambda: fg.vjp(np.sin, X)[1](np.ones(2)),
    "returned a set": lambda: fg.vjp(lambda x: {1}, X),
    "cut a traced value": lambda: fg.grad(write_into_an_ndarray)(1.0),
    "writes to an argument": lambda: fg.grad(write_into_the_argument)(X),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_with_the_line(message):
    with pytest.raises(TypeError, match=HERE + message):
        REFUSALS[message]()


def test_repeated_argnums_are_refused():
    with pytest.raises(ValueError, match=HERE + "repeats"):
        fg.grad(np.add, (1, -1))(1.0, 2.0)


def test_an_escaped_tracer_raises():
    kept = queue.SimpleQueue()  # where no hook can replace it by its value
    fg.grad(lambda x: kept.put(x) or x)(1.0)
    escaped = kept.get()
    for use in (np.sin, fg.grad(np.sin), fg.jit(np.sin), fg.stop_gradient):
        with pytest.raises(fg.TracingError, match=HERE + "used after"):
            use(escaped)
