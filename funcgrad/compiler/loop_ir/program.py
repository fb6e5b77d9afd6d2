"""A whole kernel as loops."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from .expressions import Buffer
from .nodes import Block, Node, walk
from .printer import format_loops


@dataclass(eq=False, repr=False)
class LoopProgram:
    """A kernel's steps. It is called with its inputs, `constants` and outputs, in this order."""

    inputs: list[Buffer]
    constants: dict[Buffer, np.ndarray[Any, Any]]
    outputs: list[Buffer]
    body: Block
    gives_tapes: bool = False  # then the last output receives their memory, for the caller to free
    has_plain_products: bool = False  # if so, zero does not absorb infinity and NaN in `scale`

    @property
    def arguments(self) -> list[Buffer]:
        return [*self.inputs, *self.constants, *self.outputs]

    def users(self) -> dict[Buffer, list[Node]]:
        """For each buffer, the steps at any depth that read or write it, in their order."""
        found = defaultdict[Buffer, list[Node]](list)
        for node in walk(self.body):
            for buffer in node.buffers():
                found[buffer].append(node)
        return found

    def __repr__(self) -> str:
        return format_loops(self)
