"""`scipy.sparse` and its solvers, for matrices with traced entries."""

from scipy import sparse
from scipy.sparse import csgraph, linalg

from . import building, direct, eigenpairs, iterative, methods  # noqa: F401 (for overrides)
from .calls import refuse_the_rest

refuse_the_rest(sparse, linalg, csgraph)
