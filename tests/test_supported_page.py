import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the page lists functions of NumPy 2.2")
def test_the_list_of_supported_functions_is_current():
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "list_supported.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["current_page"](), "run python scripts/list_supported.py"
