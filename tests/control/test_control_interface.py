"""What users pass to loops and branches, what they get back, and the errors."""

import contextlib
from typing import NamedTuple

import numpy as np
import pytest

import funcgrad as fg


class State(NamedTuple):
    position: np.ndarray
    label: str


def test_a_python_scalar_takes_the_dtype_of_the_body():
    xs = np.ones(3, np.float32)
    total, ys = fg.scan(lambda c, x: (c + x, c), 0, xs)
    assert (total, total.dtype, ys.dtype) == (3, np.float32, np.float32)
    assert fg.while_loop(lambda x: x < 2, lambda x: x + 0.75, 0) == 2.25
    a, b = fg.fori_loop(0, 3, lambda i, c: (c[1], c[1] + xs[0]), (0.0, 0.0))
    assert (a, b, a.dtype, b.dtype) == (2, 3, np.float32, np.float32)


def test_python_scalars_from_bodies_and_branches_yield():
    one = np.float32(1)
    assert fg.fori_loop(0, 2, lambda i, c: 0.5 * i, one).dtype == np.float32
    assert fg.fori_loop(0, 2, lambda i, c: c + i, one).dtype == np.float32
    picked = fg.vmap(lambda x: fg.cond(x > 0, lambda: x, lambda: 0))(np.float32([-2, 2]))
    np.testing.assert_array_equal(picked, np.float32([0, 2]), strict=True)
    scaled = fg.vmap(lambda x: x * fg.cond(x > 0, lambda: 1, lambda: 0.5))(np.float32([-2, 2]))
    np.testing.assert_array_equal(scaled, np.float32([-1, 2]), strict=True)


def test_loops_of_no_steps_give_copies_of_their_start():
    start = np.arange(2.0)
    end, ys = fg.scan(lambda c, x: (c * x, c), start, np.zeros(0))
    ends = [
        end,
        fg.fori_loop(5, 2, lambda i, c: c + 1, start),
        fg.while_loop(lambda c: False, lambda c: c + 1, start),
    ]
    assert ys.shape == (0, 2)
    for each in ends:
        assert each.tolist() == [0, 1] and not np.shares_memory(each, start)
    slope = fg.grad(lambda x: np.sum(fg.scan(lambda c, _: (c * x, None), x, length=0)[0]))
    assert slope(start).tolist() == [1, 1]


def test_a_body_assigns_into_its_own_copy_of_the_carry():
    def body(i, state):
        state[0].position[i] = 7
        return state

    start = np.zeros(3)
    changed, twin = fg.fori_loop(0, 2, body, (State(start, "a"), start))
    assert (changed.position.tolist(), changed.label) == ([7, 7, 0], "a")
    assert not start.any() and not twin.any()


def test_switch_clamps_its_index():
    pick = fg.vmap(lambda k: fg.switch(k, [lambda: 10, lambda: 20, lambda: 30]))
    assert pick(np.arange(-2, 5, dtype=np.int8)).tolist() == [10, 10, 10, 20, 30, 30, 30]
    assert pick(np.array([1, 2**63], np.uint64)).tolist() == [20, 30]
    assert fg.switch(np.uint64(2**63), [lambda: 10, lambda: 20]) == 20


def test_a_known_condition_guards_plain_numpy():
    data = np.arange(3.0)
    assert fg.cond(len(data) > 5, lambda: data[5], lambda: -1.0) == -1
    with pytest.raises(IndexError):
        fg.cond(len(data) < 5, lambda: data[5], lambda: -1.0)


def test_a_pullback_through_a_while_loop_can_be_reused_and_batched():
    _, pullback = fg.vjp(lambda x: fg.while_loop(lambda y: y < 100, lambda y: y * x, 1.0), 3.0)
    assert pullback(1.0) == pullback(1.0) == (5 * 3.0**4,)
    assert fg.vmap(pullback)(np.array([1.0, 2.0]))[0].tolist() == [405, 810]


def test_traced_bounds_do_not_trace_again():
    traces = []

    def power(x, n):
        traces.append(None)
        return fg.fori_loop(0, n, lambda i, y: y * x, 1.0)

    slope = fg.jit(fg.grad(power))
    assert [slope(2.0, n) for n in (3, 0, 10, -1)] == [12, 0, 10 * 2**9, 0]
    assert len(traces) == 1


@pytest.mark.parametrize("transform", [lambda f: f, fg.grad, fg.jit], ids=["plain", "grad", "jit"])
def test_max_steps_allows_exactly_so_many(transform):
    run = transform(lambda x: fg.while_loop(lambda y: y < 8, lambda y: 2 * y, x, max_steps=3))
    assert run(1.0) == 8
    with pytest.raises(RuntimeError, match=r"test_control_interface.py:\d+: while_loop took max"):
        run(0.9)


@pytest.mark.parametrize("compiled", [False, True])
def test_only_active_lanes_raise(compiled):
    def read(data, i, limit):
        return fg.cond(i < limit, lambda: data[i], lambda: 0.0)

    def total(data, i, limit):
        state = fg.while_loop(
            lambda s: s[0] < limit, lambda s: (s[0] + 1, s[1] + data[s[0]]), (i, 0)
        )
        return state[1]

    data, starts = np.array([1.0, 2.0, 4.0]), np.array([0, 2, 9])
    with contextlib.nullcontext() if compiled else fg.disable_jit():
        for f, expected in [(read, [1, 4, 0]), (total, [7, 4, 0])]:
            mapped = fg.jit(
                fg.vmap(lambda data, i, n, f=f: f(data * np.ones_like(n), i, n), (None, 0, 0))
            )
            assert mapped(data, starts, np.full(3, 3)).tolist() == expected
            with pytest.raises(IndexError):
                mapped(data, starts, np.array([3, 3, 10]))


def test_a_callback_sees_only_what_active_lanes_hold():
    seen = []

    def root(x):
        seen.append(float(x))
        return np.sqrt(x)

    roots = fg.vmap(lambda x: fg.cond(x > 0, lambda: fg.pure_callback(root, x, x), lambda: x))
    assert roots(np.array([-1.0, -2.0])).tolist() == [-1, -2] and not seen
    assert roots(np.array([4.0, -1.0, 9.0])).tolist() == [2, -1, 3] and set(seen) == {4, 9}


def test_a_custom_rule_in_an_untaken_branch_leaks_no_nan():
    @fg.custom_vjp
    def root(x, weight):
        return weight * np.sqrt(x)

    root.defvjp(
        lambda x, weight: (root(x, weight), (np.sqrt(x), weight)),
        lambda saved, g: (g * saved[1] / (2 * saved[0]), g * saved[0]),
    )

    def total(xs, weight):
        return np.sum(fg.vmap(lambda x: fg.cond(x > 0, root, np.multiply, x, weight))(xs))

    slopes, weight_slope = fg.grad(total, (0, 1))(np.array([4.0, -1.0, 0.0]), 2.0)
    assert (slopes.tolist(), weight_slope) == ([0.5, 2, 2], 1)


ONES = np.ones(3)


@pytest.mark.parametrize(
    ("run", "kind", "message"),
    [
        (
            lambda: fg.fori_loop(0, 2, lambda i, c: {"y": c["y"][1:]}, {"y": ONES}),
            fg.TracingError,
            r"carry\['y'\] goes in as f64\[3\] and comes out as f64\[2\]",
        ),
        (
            lambda: fg.scan(lambda c, x: ([c[0] + x], None), [np.int32(0)], ONES),
            fg.TracingError,
            r"carry\[0\] goes in as i32\[\] and comes out as f64\[\]",
        ),
        (
            lambda: fg.while_loop(lambda c: True, lambda c: c[:1], (1, 2)),
            fg.TracingError,
            r"carry should nest as \(\*, \*\), but nests as \(\*,\)",
        ),
        (
            lambda: fg.fori_loop(0, 2, lambda i, c: None, ONES),
            fg.TracingError,
            "carry should be a leaf, but nests as None",
        ),
        (
            lambda: fg.fori_loop(0, 2, lambda i, c: State(c.position, "b"), State(ONES, "a")),
            fg.TracingError,
            "carry.label should be 'a', but is 'b'",
        ),
        (
            lambda: fg.cond(True, lambda: (1, ONES), lambda: (1, ONES.astype(np.float32))),
            fg.TracingError,
            r"result\[1\] is f32\[3\] in false_fun and f64\[3\] in true_fun",
        ),
        (
            lambda: fg.switch(0, [lambda: [1], lambda: (1,)]),
            fg.TracingError,
            r"branches\[1\] must .* of branches\[0\]: result should nest as \[\*\]",
        ),
        (lambda: fg.scan(lambda c, x: c, 0.0, ONES), fg.TracingError, r"a pair \(carry, y\)"),
        (lambda: fg.scan(max, 0, (ONES, ONES[1:])), ValueError, r"xs\[0\] has 3, xs\[1\] has 2"),
        (lambda: fg.scan(max, 0, ONES, length=2), ValueError, "length is 2, xs has 3"),
        (lambda: fg.scan(max, 0), ValueError, "neither xs nor length"),
        (lambda: fg.scan(max, 0, [1.0, 2.0]), ValueError, "convert a list of numbers"),
        (lambda: fg.fori_loop(0, 2.0, max, 0), fg.TracingError, "upper must be one integer"),
        (lambda: fg.cond(ONES > 0, max, min), fg.TracingError, r"one truth value.*bool\[3\]"),
        (lambda: fg.cond(True, 1.0, 2.0), TypeError, "takes a function"),
        (lambda: fg.switch(0, []), ValueError, "at least one branch"),
    ],
)
def test_errors_give_the_line_and_the_cause(run, kind, message):
    with pytest.raises(kind, match=rf"test_control_interface.py:\d+: .*{message}"):
        run()
