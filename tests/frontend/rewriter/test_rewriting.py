"""What the rewriter refuses, reports and leaves alone."""

import dis
import json
import math
import sys
import traceback

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg
from funcgrad.frontend.rewriter import code_cache
from funcgrad.ir.source import is_users_file

HERE = r"test_rewriting\.py:\d+: .*"
X = np.array([0.3, 0.7, 1.1])
calls = 0

WRITES = [
    "a[0] = v",
    "a[1:][0] += v",
    "a += v",
    "a.T[...] = v",
    "np.add(a, v, out=a)",
    "np.add(a, v, a)",
    "np.add.at(a, [0], v)",
    "np.copyto(a, v)",
    "np.fill_diagonal(a[None], v)",
    "a.fill(v)",
    "np.asarray(a)[0] = v",
    "{'a': a}.get('a')[0] = v",
    "a.reshape(3, 1)[np.argmax(x)][0] = v",
]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("value", ["x[0]", "5.0"])
def test_an_array_from_outside_is_never_written_to(write, value):
    outside = np.ones(3)
    namespace = {"np": np, "outside": outside}
    source = f"def f(x, a=outside):\n    v = {value}\n    {write}\n    return x[0]"
    exec(compile(source, "model.py", "exec"), namespace)
    for transformed, args in [(fg.grad, ()), (fg.grad, (outside,)), (fg.jit, (outside,))]:
        with pytest.raises(fg.TracingError, match=r"model\.py:3: this writes to"):
            transformed(namespace["f"])(X, *args)
    assert_array_equal(outside, 1)


def test_a_loop_body_cannot_write_to_what_it_closes_over():
    def f(x):
        out = np.zeros(3)
        return fg.fori_loop(0, 3, lambda i, total: out.__setitem__(i, total) or total, x)

    with pytest.raises(fg.TracingError, match=HERE + "given or captured"):
        fg.grad(f)(1.0)


def test_a_library_never_gets_an_array_that_is_out_of_date():
    pandas = pytest.importorskip("pandas")

    def f(x, use):
        out = np.zeros(2)
        out[0] = x
        return use({"a": out})

    assert fg.grad(f)(1.0, lambda columns: fg.tree.ravel(columns)[0].sum()) == 1
    assert fg.grad(f)(1.0, lambda columns: fg.stop_gradient(columns)["a"][0] * columns["a"][0]) == 1
    assert fg.grad(f)(1.0, lambda columns: pandas.DataFrame(columns).a.sum()) == 1
    with pytest.raises(fg.TracingError, match=HERE + "cannot follow"):
        fg.grad(f)(1.0, lambda columns: pandas.DataFrame.from_dict(columns).a.sum())


def test_an_array_that_nditer_reads_takes_no_traced_value():
    def f(x):
        out = np.ones(2)
        for i, value in enumerate(np.nditer(out)):
            out[i] = value * x
        return out.sum()

    with pytest.raises(fg.TracingError, match=HERE + "np.ndenumerate"):
        fg.grad(f)(1.0)


def test_percent_formatting_shows_known_values():
    shown = []
    fg.grad(lambda x: shown.append("%.2f %s" % (x, "m")) or x)(1.5)  # noqa: UP031
    assert shown == ["1.50 m"]


def test_errors_and_equations_keep_the_users_line():
    def helper(x):
        y = math.exp(x)
        return {}[0] if y > 2 else y

    with pytest.raises(KeyError) as caught:
        fg.grad(lambda x: helper(x))(1.0)
    first = helper.__code__.co_firstlineno
    frames = [each for each in traceback.extract_tb(caught.tb) if each.filename == __file__]
    assert (frames[-1].name, frames[-1].lineno) == ("helper", first + 2)
    program = fg.trace(lambda x: math.exp(x))(1.0)._staged.program
    assert program.equations[0].source == (__file__, sys._getframe().f_lineno - 1)


def test_math_raises_outside_its_domain():
    with pytest.raises(ValueError, match=HERE + "math domain error"):
        fg.vmap(lambda x: math.sqrt(x))(-X)


def test_an_index_out_of_a_table_raises():
    with pytest.raises(IndexError, match=HERE + "out of bounds"):
        fg.vmap(lambda i: [1.0, 2.0][i])(np.arange(3))


def test_globals_are_written_and_nothing_is_patched():
    def f(x):
        global calls
        calls += 1
        return np.array([x])[0]

    code, before, array = f.__code__, calls, np.array
    assert fg.grad(f)(1.0) == 1
    assert (calls, f.__code__, np.array) == (before + 1, code, array)


def test_code_is_rewritten_once_and_equal_code_is_told_apart():
    first, second = (compile("1", name, "eval") for name in ("a.py", "b.py"))
    assert code_cache.rewritten_code(first) is code_cache.rewritten_code(first)
    assert code_cache.rewritten_code(second).co_filename == "b.py"


def test_libraries_are_not_rewritten():
    for module in (json, np, scipy.stats, fg, pytest):
        assert not is_users_file(module.__file__)
    for name in (__file__, "<string>", "/env/site-packages/mymodel/json.py"):
        assert is_users_file(name)


def test_an_unknown_python_is_refused(monkeypatch):
    monkeypatch.setattr(code_cache, "IS_SUPPORTED", False)
    for transform in fg.grad, fg.jit:
        with pytest.raises(fg.TracingError, match=HERE + "CPython 3.11 to 3.15"):
            transform(lambda x: np.exp(x))(0.0)


def test_a_rewritten_closure_is_ordinary_outside_the_trace():
    made = []

    def f(x):
        def increment(a):
            a += 1
            return math.exp(a[0])

        made.append(increment)
        return x

    fg.grad(f)(1.0)
    a = np.zeros(1)
    assert (made[0](a), a[0]) == (math.e, 1)


def test_rewriting_keeps_the_meaning_of_a_large_program(monkeypatch):
    def listing():
        return [each.opname for each in dis.get_instructions("[x for x in y if f(*x, k=1)]")]

    expected, found = listing(), []
    files = __file__, dis.__file__
    monkeypatch.setattr("funcgrad.frontend.guards.libraries.is_users_file", files.__contains__)
    fg.grad(lambda x: found.extend(listing()) or x)(1.0)
    assert found == expected
    assert id(dis.get_instructions.__code__) in code_cache._copies


def test_distributions_reach_their_overrides():
    frozen = scipy.stats.norm(1.0, scale=2.0)
    assert_allclose(fg.grad(lambda x: scipy.stats.norm.logpdf(x, 1.0, 2.0))(2.0), -0.25)
    assert_allclose(fg.grad(lambda x: frozen.logpdf(x))(2.0), -0.25)
    assert_allclose(fg.grad(lambda x: x * frozen.logpdf(2.0))(1.0), frozen.logpdf(2.0))
