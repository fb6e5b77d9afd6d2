"""Find a bug in a hand-written gradient from pytest.

`buggy_gradient` forgets the sign of large residuals. Near the fit all residuals are
small, so only the property test finds it. Run this file to see pytest's report of that.
"""

import os
import sys

import numpy as np
import pytest
from hypothesis import Phase, given, settings

from funcgrad.testing import check_derivative, strategies

TIMES = np.array([0.0, 1.0, 2.0, 3.0])
HEIGHTS = np.array([0.1, 0.9, 2.2, 2.8])


def residuals(line):
    slope, intercept = line
    return slope * TIMES + intercept - HEIGHTS


def huber_loss(line):
    size = np.abs(residuals(line))
    return np.sum(np.where(size < 1, size**2 / 2, size - 0.5))


def buggy_gradient(line):
    r = residuals(line)
    pull = np.where(np.abs(r) < 1, r, 1.0)
    return np.array([pull @ TIMES, pull.sum()])


def fixed_gradient(line):
    pull = np.clip(residuals(line), -1, 1)
    return np.array([pull @ TIMES, pull.sum()])


def test_near_the_fit():
    check_derivative(huber_loss, buggy_gradient, np.array([1.1, 0.0]))


@pytest.mark.parametrize("gradient", [buggy_gradient, fixed_gradient])
@settings(derandomize=True, deadline=None, max_examples=50, phases=[Phase.generate, Phase.shrink])
@given(line=strategies.arrays(2, (-3, 3)))
def test_everywhere(gradient, line):
    check_derivative(huber_loss, gradient, line)


class Failures(list):
    """A pytest plugin that keeps the name and the error of each test that fails."""

    def pytest_runtest_makereport(self, item, call):
        if call.excinfo is not None:
            self.append((item.name, call.excinfo.typename))


if __name__ == "__main__":
    failures = Failures()
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--disable-warnings", "-c", os.devnull]
    pytest.main([__file__, *options], plugins=[failures])
    if failures != [("test_everywhere[buggy_gradient]", "GradientError")]:
        sys.exit(f"Only the planted bug should have failed, but these did: {failures}")
