"""Warns when a jitted function is traced again and again, and says what keeps changing."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from ...frontend.guards import Effect
from ...frontend.staging.signature import Question, Signature
from ...ir import warn

_MANY_TRACES = 16


class RetraceWatch:
    def __init__(self, name: str) -> None:
        self._name, self._count = name, 0
        self._previous: dict[str, tuple[Hashable, str]] = {}
        self._unkept: list[Hashable] = []  # the signatures of the traces since one was last kept
        self._has_explained = False

    def record_unkept(self, given: Signature, obstacle: Effect | None) -> None:
        """Note what stopped a trace from being kept. Once is only the filling of a cache."""
        if obstacle is None:
            self._unkept.clear()
        elif given.key not in self._unkept and len(self._unkept) < _MANY_TRACES:
            self._unkept.append(given.key)
        elif not self._has_explained:
            self._has_explained = True
            warn(
                f"{self._name} is traced on every call, which is slow, because it {obstacle.what}. "
                "Do that outside the jitted function, and pass the results in as arguments.",
                obstacle.source,
            )

    def record(
        self, given: Signature, specialised: Mapping[Question, int], captured: str | None
    ) -> None:
        """Count a trace. `captured` names the variable whose change called for it, if any."""
        self._count += 1
        if self._count == _MANY_TRACES - 1:
            self._previous = given.describe(specialised)
        elif self._count == _MANY_TRACES:
            before, self._previous = self._previous, {}
            cause = _change(before, given.describe(specialised))
            if captured is not None:
                cause = f"{captured}, which it captures, changed. Pass what varies as an argument"
            warn(
                f"{self._name} has been traced {_MANY_TRACES} times, and compiled each time. "
                f"This time {cause}."
            )


def _change(before: dict[str, tuple[Hashable, str]], now: dict[str, tuple[Hashable, str]]) -> str:
    absent = (None, "absent")
    changes = [
        f"{path} changed from {before.get(path, absent)[1]} to {now.get(path, absent)[1]}"
        for path in now | before
        if before.get(path, absent)[0] != now.get(path, absent)[0]
    ]
    if not changes:
        return (
            "no array or static argument changed, so a container did. Keep its keys and kind fixed"
        )
    return (
        f"{' and '.join(changes[:3])}. Pad arrays to a few sizes, pass numbers that vary as "
        "traced arguments, and make a static function once, outside the loop"
    )
