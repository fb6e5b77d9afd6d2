"""Tracing too often, or too far, is pointed out at the user's line."""

import itertools

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.options import using_options

CHANGES = {
    r"args\[1\]\['x'\] changed from f64\[14\] to f64\[15\]": lambda k: {"x": np.ones(k)},
    r"args\[1\]\['name'\] changed from '14' to '15'": lambda k: {"name": str(k)},
    r"args\[1\]\['count'\] changed from 14 to 15": lambda k: {"count": k},
    r"args\[1\]\['f'\] changed from <function": lambda k: {"f": lambda: k},
    r"args\[1\]\['x'\]\[14\] changed from absent to a Python float": lambda k: {"x": [1.0] * k},
}


@pytest.mark.parametrize(("message", "options"), CHANGES.items())
def test_retracing_warns_once_and_names_the_argument(message, options):
    @fg.jit
    def head(x, options):
        return x[: options.get("count")]

    with pytest.warns(RuntimeWarning, match=f"head has been traced 16 .* time {message}") as caught:
        for k in range(20):
            head.lower(np.ones(30), options(k))
    assert [warning.filename for warning in caught] == [__file__]


def test_new_values_are_no_retracing():
    scale = fg.jit(lambda x, factor: x * factor)
    assert [scale(2.0, k) for k in range(40)] == [2 * k for k in range(40)]


def test_an_unrolled_chain_of_100_000_operations_warns_and_works():
    def chain(x):
        for factor in itertools.chain([1.00001] * 100_000):
            x = x * factor
        return np.sum(x)

    with pytest.warns(RuntimeWarning, match="unrolled.* goes through a chain") as caught:
        value, slope = fg.value_and_grad(chain)(np.ones(2))
    assert [(w.filename, w.lineno) for w in caught] == [
        (__file__, chain.__code__.co_firstlineno + 1)
    ]
    np.testing.assert_allclose([value / 2, *slope], 1.00001**100_000, rtol=1e-10)


@pytest.mark.parametrize("transform", [fg.jit, fg.grad])
@using_options(many_operations=100, most_operations=1000)
def test_an_endless_python_loop_is_refused_at_the_limit(transform):
    steps = itertools.count()

    def endless(x):
        for _ in steps:
            x = x + x

    refusal = pytest.raises(fg.TracingError, match=r"test_retracing.py:\d+: .* of 1,000 .*a count")
    with refusal, pytest.warns(RuntimeWarning, match="over 100 operations"):
        transform(endless)(1.0)
    assert next(steps) == 1001


@using_options(many_operations=110)
def test_a_derivative_does_not_count_as_more_of_the_users_operations():
    def chain(x):
        for _ in range(100):
            x = np.sin(x)
        return x

    assert fg.jit(lambda x: 2 * fg.grad(chain)(x))(0.0) == 2


def test_only_the_most_recently_used_programs_are_kept():
    traced = []
    total = fg.jit(lambda x: traced.append(len(x)) or x.sum())
    with using_options(most_kept_programs=2):
        for n in 1, 2, 1, 3, 1, 2:
            assert total(np.ones(n)) == n
    assert traced == [1, 2, 3, 2]
