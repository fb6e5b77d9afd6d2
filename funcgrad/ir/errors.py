"""The errors of tracing, and those that a program raises when it runs."""

from __future__ import annotations

from dataclasses import dataclass


class TracingError(TypeError):
    """A function did something that cannot be traced. The message gives the line and the fix.

    >>> import funcgrad as fg
    >>> try:
    ...     fg.grad(lambda x: x.tobytes())(1.0)
    ... except fg.TracingError:
    ...     print("bytes have no derivative")
    bytes have no derivative
    """


@dataclass(frozen=True)
class Failure:
    """The exception that a failed `check` raises, made anew each time."""

    kind: type[Exception]
    message: str

    def exception(self) -> Exception:
        return self.kind(self.message)

    def __repr__(self) -> str:
        return self.kind.__name__
