"""Random programs give the same results compiled, interpreted and in plain NumPy.

`RANDOM_PROGRAMS=5000 pytest tests/random_programs` is the long mode, with new programs each time.
`fault_in(draw_trial(seed))` repeats one of them.
"""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from trials import draw_trial, fault_in, reduced

from funcgrad.compiler.lower.lowering import RULES

LONG_COUNT = int(os.environ.get("RANDOM_PROGRAMS", 0))
FEATURES = {"generic": "", "haswell": "+avx,+avx2,+fma"}

# Drawn as bits, since Hypothesis takes some integers from our source, and so from each edit of it.
SEEDS = st.tuples(*[st.booleans()] * 32).map(lambda bits: sum(x << k for k, x in enumerate(bits)))

pytestmark = [pytest.mark.timeout(0)] if LONG_COUNT else []


def agree(count, is_complex=False):
    @settings(
        max_examples=count,
        derandomize=not LONG_COUNT,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # a smaller seed is no simpler, so `reduced` does the shrinking
        suppress_health_check=list(HealthCheck),
    )
    @given(SEEDS.map(lambda seed: draw_trial(seed, is_complex)))
    def check(trial):
        if fault_in(trial):
            smallest = reduced(trial)
            pytest.fail(f"{fault_in(smallest)}\n{smallest}")

    check()


def test_on_this_processor():
    agree(LONG_COUNT or 28)


def test_in_complex_dtypes():
    agree(LONG_COUNT // 2 or 10, is_complex=True)


@pytest.mark.parametrize("processor", FEATURES)
def test_with_narrower_vectors(processor):
    from numba.core.codegen import get_host_cpu_features

    if not set(FEATURES[processor].split(",")) <= {"", *get_host_cpu_features().split(",")}:
        pytest.skip(f"this {platform.machine()} processor cannot run code for {processor}")
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": FEATURES[processor]}
    subprocess.run([sys.executable, __file__], env=os.environ | target, check=True)


def test_a_planted_fault_is_found_and_reduced(monkeypatch):
    trial = draw_trial(0)._replace(transform="plain")
    source = trial.source._replace(
        inputs={"x": np.linspace(-1, 1, 33)},
        lines=["a = np.sin(x)", "b = x * 2", "c = -x"],
        results=["a", "c"],
    )
    trial = trial._replace(source=source)
    assert fault_in(trial) is None

    def slightly_off(lowering, x):
        factor = lowering.filled(x.shape, lowering.algebra.constant(-1 - 1e-15, x.dtype))
        return lowering.elementwise("multiply", x, factor)

    monkeypatch.setitem(RULES, "negative", slightly_off)
    assert "the kernel against the interpreter: result 1" in fault_in(trial)
    assert reduced(trial).source.lines == ["c = -x"]


if __name__ == "__main__":
    agree(LONG_COUNT // 5 or 8)
