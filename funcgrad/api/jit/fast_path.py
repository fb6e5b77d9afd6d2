"""The fast path: Python generated for one signature, which checks arguments and runs a kernel.

Flattening the arguments and hashing their signature costs many times more than a small kernel.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...frontend.guards import Guard
from ...frontend.staging.boundary import Template, is_array
from ...frontend.staging.signature import IsSame, Question
from ...frontend.tracer.error_state import NUMPY_SETTING, raising_errors
from ...frontend.tracer.layout import is_in_c_order
from ...ir import current_trace
from ...runtime import Kernel
from ...runtime.call import is_jit_disabled
from ...tree import Structure, flatten
from .tracing import Entry

Caller = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_EQUAL_ONLY_IF_SAME = (str, bytes, int, bool, type(None))


class _UnusualArgumentError(Exception):
    """Only the general path can tell whether another argument is like this one."""


def write_fast_path(
    arguments: tuple[tuple[Any, ...], dict[str, Any]],
    static: Collection[int | str],
    entry: Entry,
    kernel: Kernel,
    otherwise: Caller,
) -> Caller | None:
    """A function that runs `kernel` on such arguments, outside any trace, unless jit is disabled.

    It passes any other call on to `otherwise`, and every call while the guard does not hold.
    """
    if kernel.calls_special and raising_errors():
        return None  # the general path keeps SciPy's error state away from the kernel
    (args, kwargs), writer = arguments, _Writer(entry.specialised)
    writer.require(f"len(args) == {len(args)}")
    writer.require(f"[*kwargs] == {[*kwargs]!r}" if kwargs else "not kwargs")
    try:
        for name, value in (*enumerate(args), *kwargs.items()):
            expression = f"{'args' if isinstance(name, int) else 'kwargs'}[{name!r}]"
            if name in static:
                writer.static(writer.let(expression), value)
            else:
                writer.argument(writer.let(expression), value)
    except _UnusualArgumentError:
        return None
    trace, is_disabled = writer.known(current_trace), writer.known(is_jit_disabled.get)
    writer.require(f"{trace}() is None and not {is_disabled}()")
    writer.circumstances(kernel)
    writer.guard(entry.guard)
    writer.run(kernel, entry.captured, entry.result)
    scope = {**writer.scope, "otherwise": otherwise, "empty": np.empty, "asarray": np.asarray}
    exec(compile("\n    ".join(writer.lines), f"{__file__} (generated)", "exec"), scope)
    fast_path: Caller = scope.pop("fast_path")  # a cycle would keep old objects alive
    return fast_path


class _Writer:
    def __init__(self, specialised: Mapping[Question, int]) -> None:
        self.specialised = specialised
        self.lines = ["def fast_path(args, kwargs):"]
        self.scope: dict[str, Any] = {}
        self.leaves: list[str] = []

    def known(self, value: Any) -> str:
        name = f"known{len(self.scope)}"
        self.scope[name] = value
        return name

    def let(self, expression: str) -> str:
        name = f"x{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return otherwise(args, kwargs)")

    def circumstances(self, kernel: Kernel) -> None:
        """Require the same error state in NumPy and SciPy, and the same answers to `is`."""
        errors, is_unset = raising_errors(), f"{self.known(NUMPY_SETTING.get)}(None) is None or "
        if errors or kernel.calls_special:
            is_unset = ""  # SciPy's state has no quicker test than to read it all
        self.require(f"{is_unset}{self.known(raising_errors)}() == {self.known(errors)}")
        for question, answer in self.specialised.items():
            if isinstance(question, IsSame):
                k, j = question
                other = self.leaves[j] if isinstance(j, int) else self.known(j.kept_alive)
                self.require(f"({self.leaves[k]} is {other}) is {bool(answer)}")

    def guard(self, guard: Guard) -> None:
        if guard.conditions:
            self.lines.append(f"try: is_fresh = {guard.expression(self.known)}")
            self.lines.append("except Exception: is_fresh = False")
            self.require("is_fresh")

    def argument(self, name: str, value: Any) -> None:
        kind, node = type(value), flatten(value, lambda child: child is not value)[1]
        if node.kind is None and not is_array(value):
            self.static(name, value)
            return
        self.require(f"type({name}) is {self.known(kind)}")
        if node.kind is None:
            self.array(name, value)
        elif isinstance(value, tuple | list) and node.keys == tuple(_positions(value)):
            self.require(f"len({name}) == {len(value)}")
            for position, child in enumerate(value):
                self.argument(self.let(f"{name}[{position}]"), child)
        elif kind is dict:
            self.items(name, value, node)
        elif dataclasses.is_dataclass(kind) and node.metadata == () and hasattr(value, "__dict__"):
            self.items(self.let(f"{name}.__dict__"), vars(value), node)
        elif value is not None:
            raise _UnusualArgumentError

    def items(self, name: str, mapping: dict[Any, Any], node: Structure) -> None:
        if set(mapping) != set(node.keys) or any(type(key) is not str for key in mapping):
            raise _UnusualArgumentError
        self.require(f"[*{name}] == {[*mapping]!r}")
        for key in node.keys:
            self.argument(self.let(f"{name}[{key!r}]"), mapping[key])

    def static(self, name: str, value: Any) -> None:
        if type(value) in _EQUAL_ONLY_IF_SAME:
            self.require(f"type({name}) is {self.known(type(value))}")
            self.require(f"{name} == {self.known(value)}")
        elif type(value).__eq__ is object.__eq__:  # type: ignore[comparison-overlap]
            self.require(f"{name} is {self.known(value)}")
        else:
            raise _UnusualArgumentError

    def array(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is np.ndarray and value.dtype.isnative:
            self.require(
                f"{name}.shape == {value.shape} and {name}.dtype is {self.known(value.dtype)}"
            )
            if sum(n > 1 for n in value.shape) > 1:
                is_alike = f"{self.known(is_in_c_order)}({name}) is {is_in_c_order(value)}"
                self.require(f"{name}.strides == {value.strides} or {is_alike}")
        elif kind is int:
            self.require(f"{-(2**63)} <= {name} < {2**63}")
        elif kind not in (float, bool, complex) and not isinstance(value, np.generic):
            raise _UnusualArgumentError
        if (needed := self.specialised.get(len(self.leaves))) is not None:
            self.require(f"{name} == {needed}")
        self.leaves.append(name)

    def run(self, kernel: Kernel, live: Sequence[Any], result: Template) -> None:
        operands = [
            self.known(x) if x.flags.c_contiguous else f"{self.known(x.copy)}()" for x in live
        ]
        operands += [f"asarray({name}, None, 'C')" for name in self.leaves]
        types = kernel.output_types
        outputs = [self.let(f"empty({type.shape}, {self.known(type.dtype)})") for type in types]
        arrays = "".join(
            f"{x}, " for x in (*operands, *map(self.known, kernel.constants), *outputs)
        )
        status = self.let(f"{self.known(kernel.run)}(({arrays}))")
        self.lines.append(f"if {status}: raise {self.known(kernel.exception)}({status})")
        values = (x if type.shape else f"{x}[()]" for x, type in zip(outputs, types, strict=True))
        leaves = (
            self.known(result.statics[k]) if k in result.statics else next(values)
            for k in range(result.structure.leaf_count)
        )
        self.lines.append(f"return {self.rebuilt(result.structure, leaves)}")

    def rebuilt(self, node: Structure, leaves: Iterator[str]) -> str:
        if node.kind is None:
            return next(leaves)
        if node.kind in (tuple, list):
            children = "".join(f"{self.rebuilt(child, leaves)}, " for child in node.children)
            # A line for each, since Python's parser limits how deep brackets may nest.
            return self.let(f"({children})" if node.kind is tuple else f"[{children}]")
        own = ", ".join(next(leaves) for _ in range(node.leaf_count))
        return f"{self.known(Template(node, {}).fill)}([{own}])"


def _positions(sequence: Any) -> Any:
    """The keys that a plain tuple, a list or a namedtuple has, unlike a registered subclass."""
    is_plain = type(sequence) in (tuple, list)
    return range(len(sequence)) if is_plain else getattr(sequence, "_fields", [None])
