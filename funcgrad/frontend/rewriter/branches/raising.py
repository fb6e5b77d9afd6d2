"""An exception that a path raised while it was traced, to be raised when a run takes that path."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import MemberDescriptorType
from typing import Any

import numpy as np

from .... import primitives as p
from .... import tree
from ....control.callback import callback_p
from ....ir import ArrayType, Failure, Operand, Source, bind, current_source, current_trace
from ....ir.source import is_users_file
from ....primitives.check import check_p
from ...tracer.array import TracedArray
from ...tracer.paths import Shown, is_deliberate
from ...tracer.text import TracedText

_TRUTH = ArrayType((), np.dtype(bool))


@dataclass(frozen=True, repr=False)
class _UsersFailure(Failure):
    model: Exception

    def exception(self) -> Exception:
        return _copy(self.model)


@dataclass(frozen=True)
class _Blank:
    """Where an exception holds a traced value."""

    position: int
    weak: bool


def _copy(error: Exception, change: Callable[[Any], Any] = lambda part: part) -> Exception:
    """A copy with no traceback. It bypasses the class's constructor, which may take anything."""
    kinds = type(error).__mro__
    base: Any = next(k for k in kinds if k.__module__ == "builtins" and issubclass(k, Exception))
    arguments = [change(part) for part in base.__reduce__(error)[1]]
    copy: Exception = base.__new__(type(error), *arguments)
    base.__init__(copy, *arguments)
    vars(copy).update({name: change(part) for name, part in vars(error).items()})
    vars(copy)["__notes__"] = list(getattr(copy, "__notes__", ()))
    for kind in kinds[: kinds.index(base)]:
        for name, slot in vars(kind).items():
            if isinstance(slot, MemberDescriptorType) and hasattr(error, name):
                slot.__set__(copy, change(getattr(error, name)))
    return copy


class Raise:
    """Made inside the trace that raised. `operands` are the traced values in the exception."""

    def __init__(self, error: Exception, shown: Sequence[Shown]) -> None:
        self._shown = [(each.text, each.render) for each in shown]
        if not any(map(self._quotes_values, error.args)):
            self._shown = []
        self.operands: list[Operand] = [each.operand for each in shown[: len(self._shown)]]
        self._model = _copy(error, self._blanked)
        frames = traceback.walk_tb(error.__traceback__)
        lines = [Source(frame.f_code.co_filename, line) for frame, line in frames]
        message = " ".join(part for part in error.args if isinstance(part, str))
        self.source = [current_source(), *(x for x in lines if is_users_file(x.file))][-1]
        self.is_deliberate = is_deliberate(error)
        for source in [line for line in lines if is_users_file(line.file)][-1:]:
            if f"{source}:" not in message:
                self._model.__notes__.append(f"raised at {source}")
        self.failure = _UsersFailure(type(error), message, self._model)

    def _blanked(self, part: Any) -> Any:
        if isinstance(part, TracedText):
            return part.plain()

        def blank(leaf: Any) -> Any:
            if not isinstance(leaf, TracedArray):
                return leaf
            trace = current_trace()
            assert trace is not None
            self.operands.append(trace.adopt(leaf.operand))
            return _Blank(len(self.operands) - 1, leaf.weak)

        return _replacing(TracedArray, blank, part)

    def _pattern(self) -> str:
        return "|".join(re.escape(text) for text, _ in self._shown)

    def _quotes_values(self, part: Any) -> bool:
        """Whether it is a message in which just the formatted values appear, in their order."""
        texts = [text for text, _ in self._shown]
        return bool(texts) and isinstance(part, str) and re.findall(self._pattern(), part) == texts

    def bind(self, operands: Sequence[Operand]) -> None:
        """Record raising, with these values for `self.operands`."""
        holds: Operand = np.array(False)
        if operands:  # only Python can put them into the exception

            def raise_with_values(*values: Any) -> list[Any]:
                raise _copy(self._model, lambda part: self._fill(part, values))

            given = map(p.stop_gradient, operands)
            (holds,) = bind(callback_p, *given, function=raise_with_values, result_types=(_TRUTH,))
        bind(check_p, holds, failure=self.failure)

    def _fill(self, part: Any, values: Sequence[Any]) -> Any:
        def value(blank: _Blank) -> Any:
            array = np.array(values[blank.position])
            return array.item() if blank.weak else array[()]

        if self._quotes_values(part):
            pairs = zip(self._shown, values, strict=False)
            texts: Iterator[str] = (render(x[()]) for (_, render), x in pairs)
            return re.sub(self._pattern(), lambda _: next(texts), part)
        return _replacing(_Blank, value, part)


def _replacing(kind: type, replace: Callable[[Any], Any], part: Any) -> Any:
    """The tree with its leaves of one kind replaced. Without any, it is not rebuilt."""
    leaves, structure = tree.flatten(part, lambda node: isinstance(node, kind))
    if not any(isinstance(leaf, kind) for leaf in leaves):
        return part
    return tree.unflatten(structure, [replace(x) if isinstance(x, kind) else x for x in leaves])
