"""The checker of funcgrad's derivatives: what it compares, and whom it blames."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import logsumexp

import funcgrad as fg
from funcgrad import runtime
from funcgrad.ir import current_trace
from funcgrad.primitives import ELEMENTWISE
from funcgrad.testing import GradientError, UndecidedWarning, check_grads

X = np.array([0.3, -1.2, 2.0])


@pytest.fixture
def interpreted():
    with fg.disable_jit():
        yield


def with_rule(f, slope):
    ruled = fg.custom_jvp(f)
    ruled.defjvp(lambda primals, tangents: (ruled(*primals), slope(*primals) * tangents[0]))
    return ruled


@pytest.mark.parametrize(
    ("f", "x"),
    [(np.log, 1e-7), (lambda x: x * x, 1e12), (abs, 1e-8), (lambda x: 1e12 + np.sin(x), 1.0)],
)
def test_right_gradients_that_fixed_steps_reject(f, x):
    assert check_grads(f, (x,)).verdict == "right"


@pytest.mark.parametrize("slope", [lambda x: 1e-9 * x, lambda x: np.nan * x])
def test_wrong_gradients_that_fixed_tolerances_accept(slope):
    with pytest.raises(GradientError):
        check_grads(with_rule(lambda x: 1e-9 * x * x, slope), (1.0,))


def test_one_kernel_and_two_traces_for_each_mode_and_order(monkeypatch):
    programs, traces, kernel_for = set(), [], runtime.kernel_for
    monkeypatch.setattr(runtime.call, "kernel_for", lambda p: programs.add(p) or kernel_for(p))

    def f(x):
        traces.append(current_trace() is not None)
        return np.sum(np.sin(x) * x)

    with fg.disable_jit(False):
        check_grads(f, (X,))
        assert (len(programs), sum(traces)) == (2, 4)
        programs.clear()
        report = check_grads(f, (X,), order=2)
    assert len(programs) == 4
    assert set(report.checked) == {
        f"order {order}, mode {mode}, {how}"
        for order in (1, 2)
        for mode in ("fwd", "rev")
        for how in ("interpreted", "compiled")
    }


def test_a_fault_in_compiled_code_alone_is_found(monkeypatch):
    def faulty_jit(product):
        return lambda *args: [1.001 * x for x in product(*args)]

    monkeypatch.setattr("funcgrad.testing.orders.jit", faulty_jit)
    with fg.disable_jit(False), pytest.raises(GradientError, match="compiled") as caught:
        check_grads(np.log, (2.0,))
    assert "At fault" not in str(caught.value)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_trees_with_static_leaves_to_third_order(interpreted, dtype):
    def f(params, order, name):
        return {name: np.tanh(params["w"][order]) * params["b"], "count": order}

    args = {"w": X.astype(dtype), "b": 2}, np.array([2, 0]), "y"
    assert check_grads(f, args, order=3).verdict == "right"


def test_the_plain_call_is_the_oracle(interpreted):
    with pytest.raises(GradientError):
        check_grads(lambda x: x * x if current_trace() is None else x * x * x, (2.0,))


def test_the_function_is_traced_as_grad_traces_it():
    def f(x):
        out = np.zeros(2)
        out[0] = x[0] * x[1]
        return out if x[0] > 0 else -out

    assert check_grads(f, (X,)).verdict == "right"


def test_loops_and_branches():
    def f(x):
        total, _ = fg.scan(lambda c, row: (np.sin(c) + row * row, None), 0.0, x)
        return fg.while_loop(lambda y: y < 50, lambda y: fg.cond(y > 0, np.square, abs, y), total)

    assert check_grads(f, (X,)).verdict == "right"


def test_a_wrong_primitive_is_named_with_its_line(interpreted, monkeypatch):
    monkeypatch.setattr(
        ELEMENTWISE[np.cos],
        "jvp",
        lambda primals, tangents: ELEMENTWISE[np.sin].jvp(primals, tangents),
    )

    def f(a, x):
        y = np.exp(x)
        return a * np.sum(np.cos(y))

    with pytest.raises(GradientError) as caught:
        check_grads(f, (2.0, X), modes=("rev",))
    line = inspect.getsourcelines(f)[1] + 2
    assert "(order 1, mode rev, interpreted)" in str(caught.value)
    assert f"the rule of cos, at {__file__}:{line}\n    return a * np.sum" in str(caught.value)


@pytest.mark.parametrize(
    "around",
    [
        lambda g: g,
        fg.jit,
        fg.vmap,
        fg.checkpoint,
        lambda g: lambda x: fg.scan(lambda c, row: (c + g(row), None), 0.0, x)[0],
        lambda g: lambda x: fg.cond(x[0] > 0, g, np.sin, x),
    ],
)
def test_a_wrong_custom_rule_is_named(interpreted, around):
    def cube(x):
        return x**3

    good, bad = with_rule(np.sin, np.cos), with_rule(cube, lambda x: 3 * x)
    with pytest.raises(GradientError, match=f"the custom_jvp rule of cube, called at {__file__}"):
        check_grads(lambda x: np.sum(around(lambda y: bad(y))(good(x))), (X,))


@pytest.mark.parametrize(
    ("slope", "label"),
    [(lambda x: fg.stop_gradient(np.exp(x)), "order 2"), (np.ones_like, "order 1.*near the point")],
)
def test_a_rule_that_is_right_at_first_order_only(interpreted, slope, label):
    exp = with_rule(np.exp, slope)
    assert check_grads(exp, (0.0,)).verdict == "right"
    with pytest.raises(GradientError, match=f"(?s){label}.*custom_jvp rule of exp"):
        check_grads(exp, (0.0,), order=2)


def test_reverse_only_functions():
    square = fg.custom_vjp(np.square)
    square.defvjp(lambda x: (square(x), x), lambda x, cotangent: (2 * x * cotangent,))
    with pytest.raises(fg.TracingError, match=r'custom_vjp.*modes=\("rev",\)'):
        check_grads(square, (X,))
    assert check_grads(square, (X,), order=2, modes=("rev",)).verdict == "right"


def test_reverse_mode_narrows_many_outputs_to_one(interpreted):
    factors = np.where(np.arange(100) == 42, 1.0001, 1)
    with pytest.raises(GradientError, match=r"result\[42\] with respect to args\[0\]\[42\]"):
        check_grads(with_rule(np.exp, lambda x: factors * np.exp(x)), (np.ones(100),), modes="rev")


def test_a_wrong_transpose_is_found_at_a_kink(interpreted, monkeypatch):
    def f(x):
        return np.maximum(-x, 0)

    with pytest.warns(UndecidedWarning, match="kink"):
        assert check_grads(f, (0.0,)).verdict == "undecided"
    monkeypatch.setattr(
        ELEMENTWISE[np.negative], "transpose", lambda cotangent, x: x.add(cotangent)
    )
    with pytest.raises(GradientError, match="not the transpose"):
        check_grads(f, (0.0,))


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x / x, np.array([1e-12, 3e-7, 0.7])),
        (lambda x: np.sum(np.exp(x) / np.sum(np.exp(x))), X),
        (lambda x: np.sum(np.tanh(x)), np.array([0.5, 30.0])),
        (lambda x: np.sum(x), np.zeros(0)),
    ],
)
def test_slopes_that_vanish_raise_no_alarm(interpreted, f, x):
    assert check_grads(f, (x,)).verdict == "right"


NEARLY_IDENTITY = np.eye(3) * (1 + 2e-16) + 1e-17 * np.array([[0, 1, -5], [1, 0, -2], [-5, -2, 0]])


@pytest.mark.parametrize("factor", [1, 1e6])
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda a: np.linalg.slogdet(a)[1], NEARLY_IDENTITY),
        (lambda x: logsumexp(x) - x[0], np.array([50.0, 0, -3])),
    ],
)
def test_a_result_that_cancels_raises_no_alarm(interpreted, f, x, factor):
    with pytest.warns(UndecidedWarning, match="rounding noise"):
        check_grads(lambda x: factor * f(x), (x,))


def test_a_function_that_jit_cannot_trace_is_checked_with_a_warning():
    with fg.disable_jit(False), pytest.warns(UserWarning, match="Only interpreted") as caught:
        report = check_grads(lambda x: np.unique(x) ** 2, (X,))
    assert (report.verdict, caught[0].filename) == ("right", __file__)
    assert "unique" in report.uncompiled
    assert not any("compiled" in label for label in report.checked)


def test_only_the_users_own_stop_gradient_is_blamed(interpreted):
    def f(a):
        size = np.linalg.slogdet(a)[1]
        return size * fg.stop_gradient(a[0, 0])

    with pytest.raises(GradientError, match=r"return size \* fg.stop_gradient"):
        check_grads(f, (2 * np.eye(2),))


def test_stop_gradient_is_explained(interpreted):
    with pytest.raises(GradientError, match="see through stop_gradient"):
        check_grads(lambda x: x * fg.stop_gradient(x), (2.0,))


@pytest.mark.parametrize(
    ("call", "error", "advice"),
    [
        (lambda: check_grads(np.sin, X), TypeError, r"check_grads\(f, \(x,\)\)"),
        (lambda: check_grads(np.sin, (np.arange(3),)), TypeError, "no float in args"),
        (lambda: check_grads(np.argmax, (X,)), TypeError, "returned no float"),
        (lambda: check_grads(np.sin, (X,), order=0), ValueError, "1 or more"),
        (lambda: check_grads(np.sin, (X,), modes=("forward",)), ValueError, '"fwd", "rev"'),
        (lambda: check_grads(np.sin, (X,), modes=()), ValueError, '"fwd", "rev"'),
    ],
)
def test_misuse_is_explained(call, error, advice):
    with pytest.raises(error, match=f"{__file__}.*{advice}"):
        call()


def test_the_module_is_lazy_and_needs_no_hypothesis():
    code = """if True:
        import sys
        sys.modules["hypothesis"] = None
        import funcgrad as fg
        assert "funcgrad.testing" not in sys.modules
        print(fg.testing.check_derivative(abs, lambda x: 1, 2.0))
        fg.testing.fuzz_grads(abs, 2.0)
    """
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "right\n"
    assert "pip install hypothesis" in run.stderr
