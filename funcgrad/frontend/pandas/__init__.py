"""Series and DataFrames that hold traced values. Imported when a trace first meets pandas.

The labels are always known, so pandas itself works out what happens to them. An operation is run
on a stand-in with the same labels: one that holds positions shows where each element goes, and
one that holds ones shows the result's labels and dtype. Only the arithmetic is ours.
"""

from . import arithmetic, indexing, interception, rearranging, reductions  # noqa: F401
from .boundary import as_table

__all__ = ["as_table"]
