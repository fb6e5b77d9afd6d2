"""custom_root and custom_linear_solve, against closed forms and dense solves."""

import numpy as np
import pytest

import funcgrad as fg

RNG = np.random.default_rng(0)
A, B = 3 * np.eye(3) + RNG.uniform(-0.5, 0.5, (3, 3)), RNG.normal(size=3)
TRANSFORMS = {
    "grad": fg.grad,
    "jacfwd": fg.jacfwd,
    "hessian": fg.hessian,
    "reverse twice": lambda f: fg.jacrev(fg.grad(f)),
    "forward twice": lambda f: fg.jacfwd(fg.jacfwd(f)),
    "vmap of grad": lambda f: lambda p: fg.vmap(fg.grad(f))(np.stack([p, 1.5 * p])),
    "grad of vmap": lambda f: fg.grad(lambda p: fg.vmap(f)(np.stack([p, 1.5 * p])).sum()),
    "in a loop": lambda f: fg.grad(lambda p: fg.fori_loop(0, 2, lambda _, q: q + 0.1 * f(q), p)[0]),
    "compiled": lambda f: fg.jit(fg.value_and_grad(f)),
}
every_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)


def assert_same(transform, f, reference, p=(0.7, 1.3)):
    found, expected = (fg.tree.ravel(transform(g)(np.array(p)))[0] for g in (f, reference))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def richardson(matvec, b):
    """Its stopping test, and its division by the norm, are not linear."""
    size = np.linalg.norm(b)

    def is_far(x):
        return np.linalg.norm(matvec(x) - b / size) > 1e-14

    return size * fg.while_loop(is_far, lambda x: x + (b / size - matvec(x)) / 4, 0 * b)


def matrix(p):
    return A + np.diag(np.sin(p[0] * np.arange(3))) + p[1] ** 2 * np.eye(3, k=1) / 9


def dense(p):
    return np.linalg.solve(matrix(p), np.cos(B * p[1])) @ B


def by_iteration(p):
    a = matrix(p)
    return fg.custom_linear_solve(lambda x: a @ x, np.cos(B * p[1]), richardson, richardson) @ B


def by_transposing(p):
    a = matrix(p)
    solve = lambda _, b: np.linalg.solve(a, b)  # noqa: E731
    return fg.custom_linear_solve(lambda x: a @ x, np.cos(B * p[1]), solve) @ B


def as_a_root(p):
    a, b = matrix(p), np.cos(B * p[1])
    solve = lambda _, x: fg.pure_callback(np.linalg.solve, x, a, b)  # noqa: E731
    return fg.custom_root(lambda x: a @ x - b, np.zeros(3), solve, richardson) @ B


@every_transform
@pytest.mark.parametrize("f", [by_iteration, by_transposing, as_a_root])
def test_a_linear_system(f, transform):
    assert_same(transform, f, dense)


def newton(f, x):
    return fg.while_loop(lambda x: abs(f(x)) > 1e-14, lambda x: x - f(x) / fg.grad(f)(x), x)


def cube_root(a):
    return fg.custom_root(lambda x: x**3 - a, 1, newton, lambda g, y: y / g(1.0))


@every_transform
def test_a_scalar_root_even_if_the_solver_takes_no_step(transform):
    assert_same(transform, lambda p: cube_root(p[0] * p[1]), lambda p: np.cbrt(p.prod()), (0.5, 2))


def test_a_root_within_a_root():
    def outer(a):
        return fg.custom_root(lambda x: cube_root(x) - a, 2.0, newton, lambda g, y: y / g(1.0))

    assert fg.grad(fg.grad(outer))(1.2) == pytest.approx(6 * 1.2)


def test_trees_and_aux():
    def f(k):
        def solve(_, b):
            return {"u": b["u"] / k, "v": (b["v"] - b["u"].sum() / k) / 2}, {"steps": 1, "k": k}

        def matvec(x):
            return {"u": k * x["u"], "v": x["u"].sum() + 2 * x["v"]}

        x, aux = fg.custom_linear_solve(matvec, {"u": np.ones(2), "v": 3}, solve, has_aux=True)
        return x["v"] + aux["k"], aux["steps"]

    assert fg.value_and_grad(f, has_aux=True)(2.0) == ((3.0, 1), 0.25)
    assert f(2.0) == (3.0, 1)


def test_an_iteration_is_not_run_on_a_zero_cotangent():
    def f(p):
        return np.where(p[0] > 1, by_iteration(p), p[1])

    np.testing.assert_array_equal(fg.grad(f)(np.array([0.7, 1.3])), [0, 1])


def test_single_precision_stays():
    assert fg.grad(lambda a: cube_root_roughly(a))(np.float32(8)).dtype == np.float32


def cube_root_roughly(a):
    return fg.custom_root(lambda x: x**3 - a, 1.0, lambda *_: np.cbrt(a), lambda g, y: y / g(1.0))


def test_reverse_mode_says_what_it_lacks():
    def f(p):
        return fg.custom_linear_solve(lambda x: matrix(p) @ x, B, richardson)[0]

    assert np.isfinite(fg.jacfwd(f)(np.ones(2))).all()
    with pytest.raises(fg.TracingError, match=r"test_implicit.py:\d+: .*transpose_solve"):
        fg.grad(f)(np.ones(2))


def test_a_map_to_another_shape_is_refused():
    with pytest.raises(fg.TracingError, match=r"shape \(2,\), not \(3,\)"):
        fg.grad(lambda k: fg.custom_linear_solve(lambda x: k * x[:2], B, richardson)[0])(1.0)
