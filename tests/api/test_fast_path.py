"""A call that takes the generated fast path gives what the general path would."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.api.jit.dispatch import Jitted

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Model:
    weight: np.ndarray
    bias: float


def describe(*args, **kwargs):
    """Shows each leaf, and the order in which dicts give theirs."""
    orders = [[*x] for x in (*args, kwargs) if isinstance(x, dict)]
    numbers = [x for x in fg.tree.leaves((args, kwargs)) if not isinstance(x, str)]
    words = [x for x in fg.tree.leaves((args, kwargs)) if isinstance(x, str)]
    return {"orders": repr(orders), "words": words, "halves": Pair([x / 2 for x in numbers], None)}


x = np.arange(6.0).reshape(2, 3)
CALLS = [
    ((x,), {}),
    ((x + 1,), {}),
    ((x.T,), {}),
    ((np.asfortranarray(x),), {}),
    ((x.astype(np.float32),), {}),
    ((x.astype(">f8"),), {}),
    ((x, x), {}),
    (([x, 1.0],), {}),
    (((x, 1.0),), {}),
    ((Pair(x, np.float32(1)),), {}),
    ((Model(x, 3),), {}),
    (({"a": x, "b": 2.0},), {}),
    (({"b": 2.0, "a": x},), {}),
    ((x,), {"scale": 2.0}),
    ((x,), {"shift": 2.0}),
    ((x, "fast"), {}),
    ((x, "slow"), {}),
    ((x, None), {}),
]


@pytest.mark.filterwarnings("ignore:describe has been traced")
def test_fast_paths_tell_all_these_calls_apart():
    jitted = fg.jit(describe)
    for args, kwargs in [*CALLS, *CALLS[::-1]]:
        expected, structure = fg.tree.flatten(describe(*args, **kwargs))
        for _ in range(4):
            found, nesting = fg.tree.flatten(jitted(*args, **kwargs))
            assert nesting == structure
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("call", [CALLS[k] for k in (0, 2, 7, 9, 10, 11, 13, 15, 17)])
def test_a_repeated_call_skips_the_general_path(call, monkeypatch):
    jitted, (args, kwargs) = fg.jit(describe), call
    jitted(*args, **kwargs)
    first = jitted(*args, **kwargs)
    monkeypatch.setattr(Jitted, "_resolve", None)
    again = jitted(*args, **kwargs)
    assert not np.shares_memory(again["halves"].left[0], first["halves"].left[0])


def test_a_fast_path_holds_only_for_the_integers_that_were_specialised_on():
    head = fg.jit(lambda x, n, k: x[:n] * k)
    for n, k in [(2, 1), (2, 1), (2, 5), (1, 5), (1, 5), (1, 7), (2, 7)]:
        np.testing.assert_array_equal(head(x[0], n, k), x[0, :n] * k)


def test_a_fast_path_raises_and_yields_to_traces_and_to_disable_jit():
    seen = []
    pick = fg.jit(lambda x, i: seen.append(type(x)) or x[i] ** 2)
    assert [pick(x[1], 1) for _ in range(3)] == [16, 16, 16]
    with pytest.raises(IndexError, match="test_fast_path"):
        pick(x[1], 3)
    np.testing.assert_array_equal(fg.grad(pick)(x[1], 1), [0, 8, 0])
    with fg.disable_jit():
        pick(x[1], 1)
    assert seen[-1] is np.ndarray
