"""Text that shows a traced value. It is fit for a message, but not for computing."""

from __future__ import annotations

import dis
import sys
from types import FrameType
from typing import Any

from ...ir import Trace, current_trace
from ...ir.source import is_users_file
from .errors import WITHOUT_VALUES, refusal
from .state import state

_DECIDING = "eq ne lt le gt ge hash contains float int".split()
_DERIVING = (
    "__add__ __format__ __getitem__ __mod__ __mul__ __rmul__ __str__ capitalize center format join "
    "ljust lower lstrip partition removeprefix removesuffix replace rjust rpartition rsplit rstrip "
    "split splitlines strip title upper zfill"
).split()
_INSPECTING = "__iter__ __len__ count encode endswith find index rfind startswith".split()


class TracedText(str):
    """Its value has a derivative that parsing would lose or, if not `is_known`, is a stand-in."""

    is_known: bool
    trace: Trace | None

    def __new__(cls, text: str, *, is_known: bool) -> TracedText:
        self = super().__new__(cls, text)
        self.is_known, self.trace = is_known, current_trace()
        if state.path is not None:
            state.path.has_text = True
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.plain(),)

    def __radd__(self, other: Any) -> Any:
        return (
            derived(str.__add__(other, self), [self]) if isinstance(other, str) else NotImplemented
        )

    def plain(self) -> str:
        return str.__str__(self)

    def refuse(self) -> None:
        if self.trace is None or not self.trace.is_active:
            return
        if self.is_known:
            raise refusal(
                "this computes with text that was made from a traced value, which would lose its "
                "derivative. Use the number itself, or format funcgrad.stop_gradient(x)."
            )
        raise refusal(
            f"this needs the text of a traced value, which is not known {WITHOUT_VALUES}. Use the "
            "number itself, or make the argument static."
        )


def derived(result: Any, sources: Any) -> Any:
    """A string, or several, made from these values.

    A container's `repr` gives a plain string, in which only our class's name shows a traced value.
    """
    if type(result) is str and "TracedArray(" in result:
        return TracedText(result, is_known=False)
    marked = [x for x in sources if type(x) is TracedText]
    if marked and type(result) in (list, tuple):
        return type(result)(derived(each, marked) for each in result)
    if not marked or not isinstance(result, str):
        return result
    return TracedText(str.__str__(result), is_known=all(x.is_known for x in marked))


def _is_users_doing(frame: FrameType) -> bool:
    """Libraries may compare or measure a message, as a logger's filter does."""
    name = frame.f_code.co_filename
    return is_users_file(name) or frame.f_globals.get("__name__", "").startswith(
        "funcgrad.frontend.rewriter."
    )


def _define(name: str, *, is_safe_if_known: bool = False) -> None:
    def method(self: TracedText, *args: Any, **kwargs: Any) -> Any:
        if name in _DERIVING:
            return derived(getattr(str, name)(self, *args, **kwargs), [self, *args])
        if not (is_safe_if_known and self.is_known) and _is_users_doing(sys._getframe(1)):
            self.refuse()
        if name in ("__float__", "__int__"):
            self.refuse()
            return (float if name == "__float__" else int)(self.plain())
        return getattr(str, name)(self, *args, **kwargs)

    setattr(TracedText, name, method)


for _name in _DECIDING:
    _define(f"__{_name}__")
for _name in (*_DERIVING, *_INSPECTING):
    _define(_name, is_safe_if_known=True)


def leads_to_raise() -> bool:
    """Whether the user's code goes straight on to a `raise`, so that the text is its message."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    for each in dis.get_instructions(frame.f_code) if frame else ():
        if frame and each.offset > frame.f_lasti:
            if each.opname == "RAISE_VARARGS":
                return True
            if "JUMP" in each.opname or each.opname.startswith(("RETURN", "FOR_ITER")):
                return False
    return False
