"""Runs a test's script in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals or /proc")

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import numpy.testing  # now, or a fork could catch another thread half way through it
import funcgrad as fg

def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")

def check_slope(n):
    x = np.linspace(0, 1, n)
    slope = fg.jit(fg.grad(lambda x: np.sum(x**3)))(x)
    np.testing.assert_allclose(slope, 3 * x**2, rtol=1e-14)
"""


def start(*scripts, **environment):
    code = "\n".join(map(textwrap.dedent, [PRELUDE, *scripts]))
    settings = {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What the process printed. It must succeed."""
    with process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run(*scripts, **environment):
    return finish(start(*scripts, **environment))
