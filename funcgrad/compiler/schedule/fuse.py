"""Orders statements and merges those over one domain into nests.

Two statements can share loops if, wherever one touches what the other writes, both are at the same
iteration. The smallest domain goes first, so that large ones gather as much as they can.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict

from ..loop_ir.expressions import Buffer
from ..loop_ir.nodes import Block, Domain, Nest, Node, Statement, walk
from ..loop_ir.product import Product
from ..loop_ir.program import LoopProgram


def fuse(program: LoopProgram, largest_nest: int) -> None:
    _fuse_block(program.body, _live_buffers(program), largest_nest)
    read = {load.buffer for node in walk(program.body) for load in node.loads}
    read.update(program.outputs)
    for nest in walk(program.body):
        if isinstance(nest, Nest):
            nest.registers = {statement.buffer for statement in nest.statements} - read


def _live_buffers(program: LoopProgram) -> set[Buffer]:
    writers: defaultdict[Buffer, list[Node]] = defaultdict(list)
    pending = list(program.outputs)
    for node in walk(program.body):
        if isinstance(node, Statement):
            writers[node.buffer].append(node)
        else:
            pending += [load.buffer for load in node.loads]
    live: set[Buffer] = set()
    while pending:
        if (buffer := pending.pop()) not in live:
            live.add(buffer)
            pending += [load.buffer for writer in writers[buffer] for load in writer.loads]
    return live


def _fuse_block(block: Block, live: set[Buffer], largest_nest: int) -> None:
    nodes = [node for node in block if not isinstance(node, Statement) or node.buffer in live]
    for node in nodes:
        for inner in node.blocks():
            _fuse_block(inner, live, largest_nest)
    block[:] = _Scheduler(nodes, largest_nest).run()


def _covers(writer: Statement, other: Statement) -> bool:
    """Whether `other` touches the writer's buffer only where the writer does in that iteration."""
    if not writer.is_injective or writer.may_collide:
        return False
    touched = [load for load in other.loads if load.buffer is writer.buffer]
    touched += [place for place, _ in other.stores if place.buffer is writer.buffer]
    return all((load.at, load.lookups) in writer.addresses for load in touched)


def _can_share_loops(earlier: Node, later: Node, buffer: Buffer) -> bool:
    if not (isinstance(earlier, Statement) and isinstance(later, Statement)):
        return False
    if earlier.domain != later.domain:
        return False
    writer, other = (earlier, later) if earlier.buffer is buffer else (later, earlier)
    return not earlier.domain or _covers(writer, other)


def _dependences(nodes: list[Node]) -> list[dict[int, bool]]:
    """For each node, those that must follow it, and whether they may do so in its own loops."""
    followers: list[dict[int, bool]] = [{} for _ in nodes]
    writer: dict[Buffer, int] = {}
    readers: defaultdict[Buffer, list[int]] = defaultdict(list)
    last_control = None
    for k, node in enumerate(nodes):
        reads, writes = node.reads(), node.writes()
        earlier = [(writer[buffer], buffer) for buffer in reads + writes if buffer in writer]
        earlier += [(reader, buffer) for buffer in writes for reader in readers.pop(buffer, ())]
        for j, buffer in earlier:
            followers[j][k] = followers[j].get(k, True) and _can_share_loops(nodes[j], node, buffer)
        if not isinstance(node, Statement | Product):  # these may fail, so they keep their order
            if last_control is not None:
                followers[last_control][k] = False
            last_control = k
        for buffer in reads:
            readers[buffer].append(k)
        writer.update(dict.fromkeys(writes, k))
    return followers


def _size(node: Node) -> int:
    if isinstance(node, Product):
        return node.result.buffer.size
    return math.prod(node.domain) if isinstance(node, Statement) else 2  # after the scalars


class _Scheduler:
    def __init__(self, nodes: list[Node], largest_nest: int) -> None:
        self.nodes, self.followers, self.largest_nest = nodes, _dependences(nodes), largest_nest
        self.waits_for = [0] * len(nodes)
        for followers in self.followers:
            for k in followers:
                self.waits_for[k] += 1
        self.done = [False] * len(nodes)
        self.by_size: list[tuple[int, int]] = []
        self.by_domain: defaultdict[Domain, list[int]] = defaultdict(list)
        for k, count in enumerate(self.waits_for):
            if not count:
                self._make_ready(k)

    def _make_ready(self, k: int) -> None:
        node = self.nodes[k]
        if isinstance(node, Statement):
            heapq.heappush(self.by_domain[node.domain], k)
        heapq.heappush(self.by_size, (_size(node), k))

    def run(self) -> Block:
        block: Block = []
        while self.by_size:
            _, k = heapq.heappop(self.by_size)
            if self.done[k]:
                continue
            node, later = self.nodes[k], dict[int, None]()
            if isinstance(node, Statement):
                node = self._gather(node.domain, later)
            else:
                self._finish(k, later)
            block.append(node)
            for follower in later:
                if not self.waits_for[follower]:
                    self._make_ready(follower)
        return block

    def _gather(self, domain: Domain, later: dict[int, None]) -> Nest:
        statements, size, ready = list[Statement](), 0, self.by_domain[domain]
        while ready and size < self.largest_nest:
            statement = self.nodes[k := heapq.heappop(ready)]
            assert isinstance(statement, Statement)
            statements.append(statement)
            size += len(statement.exprs)
            self._finish(k, later)
        return Nest(domain, statements)

    def _finish(self, k: int, later: dict[int, None]) -> None:
        """Release a node's followers, but put in `later` those that its nest must not take."""
        self.done[k] = True
        for follower, can_share_loops in self.followers[k].items():
            self.waits_for[follower] -= 1
            if not can_share_loops:
                later[follower] = None
            if not self.waits_for[follower] and follower not in later:
                self._make_ready(follower)
