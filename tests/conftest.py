"""Keeps the tests out of the user's kernel cache and settings."""

import tempfile

import pytest


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="funcgrad-tests-", ignore_cleanup_errors=True)
    patch = pytest.MonkeyPatch()
    patch.setenv("FUNCGRAD_CACHE_DIR", folder.name)
    patch.delenv("FUNCGRAD_DISABLE_JIT", raising=False)  # or the compiler would go untested
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
