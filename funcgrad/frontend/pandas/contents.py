"""Comparing the parts of a table that are not traced."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd


class Contents:
    """An index or a static column, which is equal to those with the same contents."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def __hash__(self) -> int:
        return len(self.values)

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, Contents):
            return False
        a, b = self.values, other.values
        if type(a) is not type(b) or a.dtype != b.dtype:
            return False
        if isinstance(a.dtype, pd.CategoricalDtype) and not a.categories.equals(b.categories):
            return False  # the same labels under other codes
        if isinstance(a, pd.Index):
            return bool(a.identical(b))
        if not isinstance(a, np.ndarray):
            return bool(a.equals(b))
        # The bytes of an object array are addresses, and comparing those is far quicker.
        return a.tobytes() == b.tobytes() or bool(pd.Index(a, object).equals(pd.Index(b, object)))

    def __repr__(self) -> str:
        return f"{list(self.values[:4])}"[:-1] + (", ...]" if len(self.values) > 4 else "]")
