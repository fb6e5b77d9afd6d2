"""Keeps the tests out of the user's kernel cache and settings, and checks each kernel's loops."""

import gc
import tempfile

import pytest


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="funcgrad-tests-", ignore_cleanup_errors=True)
    patch = pytest.MonkeyPatch()
    patch.setenv("FUNCGRAD_CACHE_DIR", folder.name)
    patch.delenv("FUNCGRAD_DISABLE_JIT", raising=False)  # or the compiler would go untested
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    _check_every_kernel(patch)
    # Tracing makes millions of objects. By default, scanning them takes an eighth of the time.
    gc.set_threshold(30_000)


def _check_every_kernel(patch):
    from funcgrad.compiler.loop_ir.checker import check_loops
    from funcgrad.runtime import kernel

    def checked(*args, to_loops=kernel.to_loops, **kwargs):
        check_loops(loops := to_loops(*args, **kwargs))
        return loops

    patch.setattr(kernel, "to_loops", checked)
