"""Each kind of call that the registry of overrides can take."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.stats

import funcgrad as fg
import funcgrad.frontend.pandas  # or a test might load it, and its overrides would be dropped
import funcgrad.scipy._interpolate  # likewise
from funcgrad.frontend.tracer import overrides as registry
from funcgrad.frontend.tracer.overrides import loads_overrides, overrides


@pytest.fixture(autouse=True)
def restored_registry():
    assert fg.scipy.stats  # or a test might load it, and its overrides would be dropped
    with mock.patch.dict(registry.OVERRIDES), mock.patch.dict(registry._loaders):
        yield


def test_a_solver_is_loaded_and_overridden_when_only_a_closure_is_traced():
    registry.OVERRIDES.pop(("called", id(scipy.integrate.quad)), None)  # if it has been loaded

    @loads_overrides("scipy.integrate")
    def load():
        overrides(scipy.integrate.quad, when="called")(lambda _, f, a, b: (b - a) * f((a + b) / 2))

    assert fg.grad(lambda k: scipy.integrate.quad(lambda t: k * t, 0, 4))(1.0) == 8


def test_a_class_is_overridden_only_for_traced_arguments():
    overrides(scipy.interpolate.CubicSpline)(lambda x, y: lambda t: np.interp(t, x, y))
    x = np.arange(4.0)

    def f(y):
        return scipy.interpolate.CubicSpline(x, y)(0.5) * scipy.interpolate.CubicSpline(x, x**2)(2)

    np.testing.assert_allclose(fg.grad(f)(x), [2, 2, 0, 0])


def test_the_methods_of_another_librarys_class_are_overridden():
    @overrides(pd.Index, when="owner")
    def on_values(method, *args):
        return getattr(np, method.__name__)(method.__self__.to_numpy(), *args)

    index = pd.Index([1.0, 2.0])
    assert fg.grad(lambda x: np.sum(index.append(x) ** 2))(3.0) == 6


def test_a_distribution_is_not_mistaken_for_scipys_of_the_same_name():
    class Laplace(scipy.stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(-abs(x)) / 2

    frozen = Laplace(name="norm")()
    with pytest.raises(fg.TracingError, match="cannot follow"):
        fg.grad(lambda x: frozen.pdf(x))(1.0)
