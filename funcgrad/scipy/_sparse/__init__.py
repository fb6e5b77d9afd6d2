"""`scipy.sparse` and its solvers, for matrices with traced entries."""

from scipy import sparse
from scipy.sparse import csgraph, linalg

from . import building, direct, iterative, methods  # noqa: F401 (they register overrides)
from .calls import refuse_the_rest

refuse_the_rest(sparse, linalg, csgraph)
