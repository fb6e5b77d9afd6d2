"""The computation graph of a call, with its values, its gradients and the reasons for them."""

from .entry import explain
from .graph import Graph
from .nodes import Edge, Node
from .nonfinite import NonFinite
from .paths import Path

__all__ = ["Edge", "Graph", "Node", "NonFinite", "Path", "explain"]
