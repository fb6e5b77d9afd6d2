"""What importing funcgrad costs, and what installing it must bring."""

import ast
import importlib.metadata
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_importing_funcgrad_does_not_import_numba():
    code = "import sys, funcgrad; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "funcgrad" in loaded
    assert not loaded & {"numba", "llvmlite"}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {re.match(r"[\w-]+", line)[0] for group in groups for line in group}
    providers = importlib.metadata.packages_distributions()
    imported = {name for path in ROOT.glob("funcgrad/**/*.py") for name in imported_packages(path)}
    assert "numpy" in imported
    for name in imported - sys.stdlib_module_names - {"funcgrad", "llvmlite"}:  # Numba pins its own
        assert declared.intersection(providers.get(name, [name])), name


def test_no_page_or_message_says_to_install_funcgrad_by_name():
    """It is not on PyPI, where that name would find nothing, or a stranger's package."""
    by_name = re.compile(r"""pip install (-\S+ )*['"]?funcgrad|funcgrad\[\w""")
    assert by_name.search("pip install -U 'funcgrad[dask]'")
    patterns = "*.md", "docs/*.md", "funcgrad/**/*.py", "examples/*.py", "benchmarks/*.py"
    files = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert ROOT / "README.md" in files
    assert not [path for path in files if by_name.search(path.read_text(encoding="utf-8"))]
