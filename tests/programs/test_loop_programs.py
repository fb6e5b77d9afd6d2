"""Loops that were written for Numba compile as loops, and agree with plain Python."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from loop_arguments import ARGUMENTS
from loop_models import local_alignment

import funcgrad as fg
from funcgrad.singular import resolve

TIMED = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "loop_programs.py")["PROGRAMS"]

each_program = pytest.mark.parametrize("f", ARGUMENTS, ids=lambda f: f.__name__)


def arguments(f, n):
    return ARGUMENTS[f](np.random.default_rng(0), n)


def operations(f, args):
    return str(fg.trace(fg.jit(f))(*args)).count(" = ")


def assert_agrees(f, plain, x, *rest):
    value, gradient = fg.jit(fg.value_and_grad(f))(x, *rest)
    np.testing.assert_allclose(value, plain(x, *rest), rtol=1e-10)
    step = 1e-7 * x * np.random.default_rng(1).uniform(0.5, 1, x.shape)
    change = (plain(x + step, *rest) - plain(x - step, *rest)) / 2
    np.testing.assert_allclose(np.sum(gradient * step), change, rtol=1e-5)


@each_program
def test_value_and_gradient(f):
    assert_agrees(f, f, *arguments(f, 20))


@each_program
def test_loops_stay_loops(f):
    assert max(operations(f, arguments(f, n)) for n in (24, 200)) < 600


@pytest.mark.parametrize("name", TIMED)
def test_a_program_of_the_benchmark(name):
    f, args = TIMED[name](0.01)
    assert_agrees(f, f.py_func, *args)


def test_ties_that_rounding_decides_take_no_series(monkeypatch):
    monkeypatch.delattr(resolve, "limits_by_series")  # they would interpret every step
    assert_agrees(local_alignment, local_alignment, *arguments(local_alignment, 150))
