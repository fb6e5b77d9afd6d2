"""Installations and settings that differ from a developer's."""

import os
import platform
import re

import numpy as np
import pytest
import scipy
from processes import linux_only, run

import funcgrad as fg


@linux_only
def test_jit_needs_no_home_folder(tmp_path):
    run(
        f"""
        import pwd
        os.chdir({str(tmp_path)!r})
        for name in ("HOME", "XDG_CACHE_HOME", "FUNCGRAD_CACHE_DIR"):
            os.environ.pop(name, None)
        pwd.getpwuid = lambda uid: {{}}[uid]
        check_slope(3)
        fg.clear_cache()
        """
    )
    assert not os.listdir(tmp_path)


@linux_only
def test_scipy_is_a_library_wherever_it_is_installed(tmp_path):
    for name in ("scipy", "scipy.libs"):
        (tmp_path / name).symlink_to(os.path.join(scipy.__path__[0], "..", name))
    run(
        f"""
        import scipy.special
        assert scipy.__file__.startswith({str(tmp_path)!r})
        assert list(fg.grad(lambda x: scipy.special.logsumexp(x))(np.ones(2))) == [0.5, 0.5]
        """,
        PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
    )


def test_to_numba_says_that_numba_is_disabled(monkeypatch):
    total = fg.jit(np.sum)
    total(np.ones(3))
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
        total.to_numba(np.ones(3))


def test_to_numba_takes_a_snapshot_of_captured_arrays():
    weights = np.ones(50_000)
    total = fg.jit(lambda x: np.sum(weights * x)).to_numba(1.0)
    weights[:] = 0
    assert total(1.0) == 50_000


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_a_cast_saturates_where_the_processor_does(dtype, monkeypatch):
    fg.jit(np.sin)(1.0)  # the real processor is known from here on
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    cast = fg.jit(lambda x: x.astype(dtype))(np.array([np.nan, 1e30, -1e30, -1.5, 7.9]))
    limits = np.iinfo(dtype)
    assert cast.tolist() == [0, limits.max, limits.min, max(-1, limits.min), 7]


@pytest.mark.parametrize("shape", [(100_000, 2), (2, 100_000)])
@pytest.mark.parametrize("factorise", [np.linalg.svdvals, np.linalg.pinv, np.linalg.qr])
def test_a_workspace_is_in_proportion_to_the_matrix(factorise, shape):
    a = np.random.default_rng(0).normal(size=shape)
    last = fg.jit(lambda a: abs(factorise(a)[-1]))
    np.testing.assert_allclose(last(a), abs(factorise(a)[-1]), atol=1e-10)
    assert max(map(int, re.findall(r"f64\[(\d+)\]", repr(last.lower(a))))) <= 3 * a.size
