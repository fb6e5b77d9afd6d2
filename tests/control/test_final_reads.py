"""Reverse mode reads what a loop never overwrites from the loop's result, not from a tape."""

import numpy as np
import pytest
from control_cases import Python
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.compiler.loop_ir.nodes import For, Reserve
from funcgrad.options import using_options


def cholesky(flow, a):
    def row(i, low):
        def entry(j, low):
            low[i, j] = (a[i, j] - low[i, :j] @ low[j, :j]) / low[j, j]
            return low

        low = flow.fori_loop(0, i, entry, low)
        low[i, i] = np.sqrt(a[i, i] - np.sum(low[i, :i] ** 2))
        return low

    return flow.fori_loop(0, len(a), row, 0 * a)


def elimination(flow, a):
    def pivot(k, a):
        def row(i, a):
            a[i, k + 1 :] -= a[i, k] / a[k, k] * a[k, k + 1 :]
            return a

        return flow.fori_loop(k + 1, len(a), row, a)

    return flow.fori_loop(0, len(a), pivot, a * 1)


def history(reads, writes):
    """Step `i` reads the elements `reads(i)` of each row, and then writes element `writes(i)`."""

    def f(flow, a):
        def step(i, y):
            def row(k, total):
                return total + np.sum(np.sin(y[k, reads(i)]))

            y[i % 2, writes(i)] = np.cos(flow.fori_loop(0, 1 + i % 2, row, 0.0))
            return y

        return flow.fori_loop(1, len(a) - 1, step, a * 1)

    return f


def written_before_a_stale_read(flow, a):
    def step(i, y):
        old = y.copy()
        y[0, i] = np.cos(y[0, i - 1])
        y[1, i] = np.sum(np.sin(old[0, : i + 1]))
        return y

    return flow.fori_loop(1, len(a), step, a * 1)


def repeated(flow, a):
    return flow.fori_loop(0, 2, lambda _, a: elimination(flow, a) + a.T, a * 1)


CASES = {
    "cholesky": cholesky,
    "elimination": elimination,
    "repeated": repeated,
    "earlier elements": history(slice, lambda i: i),
    "its own element": history(lambda i: slice(i + 1), lambda i: i),
    "the next element": history(lambda i: slice(i, i + 2), lambda i: i - 1),
    "an element that is revisited": history(slice, lambda i: i // 2),
    "wrapping around": history(slice, lambda i: i - 3),
    "a stale read": written_before_a_stale_read,
}


def matrix(n):
    a = np.random.default_rng(0).uniform(size=(n, n))
    return a + a.T + n * np.eye(n)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_agree_with_plain_python(name):
    def f(a, flow=fg):
        return np.sum(np.sin(CASES[name](flow, a)))

    a, v = matrix(6), np.cos(matrix(6))
    with using_options(fewest_final_reads=0, longest_padded_axis=0):
        slope = fg.jit(fg.grad(f))
        assert_allclose(np.sum(slope(a) * v), f(a + 1e-30j * v, Python).imag / 1e-30)
        if name == "elimination":
            found = fg.jit(fg.grad(lambda a: np.sum(fg.grad(f)(a) * v)))(a)
            assert_allclose(found, (slope(a + 1e-6 * v) - slope(a - 1e-6 * v)) / 2e-6, atol=1e-7)


def deepest_tape(block):
    """How many loops are around the innermost step that makes a tape; -1 if there is none."""
    depths = [0 if isinstance(node, Reserve) else -1 for node in block]
    for node in block:
        inner = (deepest_tape(each) for each in node.blocks())
        depths += [depth + isinstance(node, For) for depth in inner if depth >= 0]
    return max(depths, default=-1)


@pytest.mark.parametrize("kernel", [cholesky, elimination])
def test_a_factorisation_tapes_nothing_in_its_innermost_loop(kernel):
    loops = fg.jit(fg.grad(lambda a: np.sum(kernel(fg, a)))).lower(matrix(40))
    assert deepest_tape(loops.body) < 2
