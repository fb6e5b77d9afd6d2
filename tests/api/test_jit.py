import functools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import InitVar, dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg
from funcgrad import runtime

HERE = r"test_jit.py:\d+: .*"
X = np.array([1.0, 2.0, 3.0])


def counted(function, **options):
    """The jitted function, and a list that grows each time it is traced."""
    traces = []

    @functools.wraps(function)
    def recording(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return fg.jit(recording, **options), traces


@pytest.fixture
def programs_run(monkeypatch):
    programs, kernel_for = [], runtime.kernel_for
    monkeypatch.setattr(runtime.call, "kernel_for", lambda p: programs.append(p) or kernel_for(p))
    return programs


def test_only_types_and_weakness_trace_again():
    scaled, traces = counted(lambda x, s: x * s)
    single = X.astype(np.float32)
    calls = [(X, 2.0), (X[:2], 2.0), (single, 2.0), (single, np.float64(2)), (X, 2), (X, True)]
    for count, (x, s) in enumerate(calls, 1):
        for args in ((x, s), (x + 1, type(s)(0))):
            assert_array_equal(scaled(*args), args[0] * args[1], strict=True)
        assert len(traces) == count


def test_it_specialises_on_just_the_integers_that_python_needs():
    function, traces = counted(lambda x, cut, n, k: (x[:n] if cut else x * n) + k)
    calls = [(False, 1, 1), (False, 2, 5), (True, 2, 1), (True, 2, 7), (True, 1, 7), (False, 9, 0)]
    counts = []
    for cut, n, k in calls:
        assert_array_equal(function(X, cut, n, k), (X[:n] if cut else X * n) + k)
        counts.append(len(traces))
    assert counts == [1, 1, 2, 2, 3, 3]


def test_an_outer_jit_specialises_when_a_cached_inner_one_does():
    inner = fg.jit(lambda x, n: x[:n] @ np.ones(n))
    assert inner(X, 2) == 3
    outer = fg.jit(lambda x, n: inner(x, n + 1))
    assert [outer(X, 1), outer(X, 2), outer(X, 1)] == [3, 6, 3]
    with pytest.raises(fg.TracingError, match=HERE + "not known"):
        fg.jit(lambda x: inner(x, np.argmax(x)))(X)


@dataclass(frozen=True)
class Settings:
    value: object


def test_static_values_that_compare_equal_are_told_apart():
    describe, traces = counted(lambda value: repr(value), static_argnums=0)
    values = [1, 1.0, True, 0.0, -0.0, float("nan"), (1,), (True,), Settings(1), Settings(1.0)]
    assert [describe(value) for value in values * 2] == [repr(value) for value in values * 2]
    assert describe(float("nan")) == "nan" and len(traces) == len(values)


class Scaled(Settings):
    def __init__(self, scale):
        super().__init__("the same")
        vars(self)["scale"] = scale


@dataclass
class Slotted:
    __slots__ = ("scale",)
    given: InitVar[float]

    def __post_init__(self, given):
        self.scale = given


class Labelled(tuple):
    def __init__(self, scale):
        self.scale = scale

    def __new__(cls, scale):
        return super().__new__(cls)


@pytest.mark.parametrize("kind", [Scaled, Slotted, Labelled])
def test_attributes_beside_the_fields_tell_static_values_apart(kind):
    function, traces = counted(lambda x, settings: x * settings.scale, static_argnums=1)
    assert [function(1.0, kind(scale)) for scale in (2.0, 2.0, 2.0, 3.0, 2.0)] == [2, 2, 2, 3, 2]
    assert len(traces) == 2
    with_arrays = [kind(np.array(scale)) for scale in (4.0, 5.0)]
    assert [function(1.0, settings) for settings in with_arrays * 2] == [4, 5, 4, 5]
    assert len(traces) == 4


def test_a_static_value_may_refer_to_itself():
    settings = Scaled(2.0)
    vars(settings)["family"] = (settings,)
    assert fg.jit(lambda x, settings: x * settings.scale, static_argnums=1)(1.0, settings) == 2


def test_leaves_that_are_not_arrays_are_static():
    function, traces = counted(lambda x, f, dtype, name, _: (f(x).astype(dtype), name))
    for f in (np.negative, np.square, np.negative):
        result, name = function(X, f, np.float32, "run", [None, 2**70])
        assert_array_equal(result, f(X).astype(np.float32), strict=True)
    assert (name, len(traces)) == ("run", 2)


def test_the_order_of_a_dict_or_of_keywords_is_kept():
    first = fg.jit(lambda table, **more: next(iter((table or more).values())))
    assert [first({"a": 1.0, "b": 2.0}), first({"b": 2.0, "a": 1.0})] == [1, 2]
    assert [first({}, a=1.0, b=2.0), first({}, b=2.0, a=1.0)] == [1, 2]


@pytest.mark.parametrize(
    "options", [{"static_argnums": 1}, {"static_argnums": [-1]}, {"static_argnames": "s"}]
)
def test_an_argument_is_static_however_it_is_passed(options):
    @fg.jit(**options)
    def function(x, s):
        return x if s > 0 else -x

    assert [function(1.0, 0.5), function(1.0, s=-0.5), function(s=0.5, x=1.0)] == [1, -1, 1]


def test_bad_input_is_refused_with_the_line():
    with pytest.raises(fg.TracingError, match=HERE + r"args\[1\]\['k'\] is static.*set"):
        fg.jit(lambda x, y: x)(X, {"k": {1}})
    with pytest.raises(fg.TracingError, match=HERE + r"args\[0\] is static.*ndarray"):
        fg.jit(lambda x: x, static_argnums=0)(X)
    with pytest.raises(fg.TracingError, match=HERE + "np.where"):
        fg.jit(lambda x: x[x > 0])(X)
    for options in ({"static_argnums": 1}, {"static_argnames": "y"}):
        with pytest.raises(ValueError, match=HERE + r"takes only \(x\)"):
            fg.jit(lambda x: x, **options)


def test_results_are_fresh_and_scalars_are_numpys():
    function = fg.jit(lambda x: (x, x, X, x.sum(), 1))
    *arrays, total, one = function(X)
    for array in arrays:
        array += 1
    assert_array_equal(arrays, [[2, 3, 4]] * 3)
    assert_array_equal(function(X)[:3], [[1, 2, 3]] * 3)
    assert (type(total), type(one)) == (np.float64, np.int64)


def energy(x):
    return np.sum(np.sin(x) * x)


SLOPE, CURVATURE = np.cos(X) * X + np.sin(X), 2 * np.cos(X) - np.sin(X) * X
AROUND_JIT = {
    "grad": (lambda f: fg.grad(f)(X), SLOPE, 2),
    "pullback": (lambda f: fg.vjp(f, X)[1](2.0)[0], 2 * SLOPE, 2),
    "jvp": (lambda f: fg.jvp(f, (X,), (X,))[1], SLOPE @ X, 1),
    "vmap": (lambda f: fg.vmap(f)(X), np.sin(X) * X, 1),
    "vmap of grad": (lambda f: fg.vmap(fg.grad(f))(X), SLOPE, 2),
    "hessian": (lambda f: fg.hessian(f)(X), np.diag(CURVATURE), 2),
}


@pytest.mark.parametrize("name", AROUND_JIT)
def test_transforms_of_a_jitted_function_run_the_same_kernels_each_time(name, programs_run):
    use, expected, kernels = AROUND_JIT[name]
    function, traces = counted(energy)
    for _ in range(2):
        assert_allclose(use(function), expected)
    assert len(traces) == 1 and len(programs_run) == 2 * kernels
    assert programs_run[:kernels] == programs_run[kernels:]


def test_the_forward_kernel_does_not_copy_its_inputs_out(programs_run):
    data = np.ones((3, 4))
    fg.grad(fg.jit(lambda w, x: np.sum(np.sin(x.T @ w + w @ data))))(X, data)
    assert sorted(type.shape for type in programs_run[0].output_types) == [(), (4,)]


def test_a_closure_over_a_tracer_is_differentiated_and_not_cached():
    box = []
    inner = fg.jit(lambda x: x * box[-1])
    slope = fg.grad(lambda s: box.append(s) or inner(s))
    assert [slope(2.0), slope(3.0)] == [4, 6]


def test_a_check_survives_grad_though_its_result_is_unused():
    pick = fg.jit(lambda x, i: x[i])
    with pytest.raises(IndexError):
        fg.grad(lambda x: (pick(x, np.array([3])), x.sum())[1])(X)


def test_threads_share_one_function():
    function, barrier = fg.jit(fg.grad(lambda x, n: np.sum(x[:n] ** 2))), threading.Barrier(4)

    def work(k):
        barrier.wait()
        return [function(X * k, 1 + k % 2).tolist() for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        for k, results in enumerate(pool.map(work, range(4))):
            assert results == [[2 * k, 4 * k * (k % 2), 0]] * 20


def test_disable_jit_runs_plain_python_until_the_block_ends(programs_run):
    function = fg.jit(lambda x: x if x > 0 else -x)
    with fg.disable_jit():
        assert (function(-2.0), fg.grad(function)(-2.0), programs_run) == (2, -1, [])
    assert (function(-2.0), len(programs_run)) == (2, 1)


def test_the_environment_can_disable_jit():
    script = "import sys, funcgrad; funcgrad.jit(print)(1.5); print('numba' in sys.modules)"
    environment = os.environ | {"FUNCGRAD_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["1.5", "False"]


def test_a_traced_program_runs_only_on_arguments_that_it_holds_for():
    program = fg.trace(lambda x, n, name: {name: x[:n] * 2})(X, 2, "y")
    assert program(X + 1, 2, "y")["y"].tolist() == [4, 6]
    assert fg.grad(lambda x: program(x, 2, "y")["y"].sum())(X).tolist() == [2, 2, 0]
    for args in ((X[:2], 2, "y"), (X, 1, "y"), (X, 2, "z")):
        with pytest.raises(fg.TracingError, match=HERE + "differ"):
            program(*args)
