"""SciPy's result objects, with traced fields. They are trees, so a transform may return them."""

from __future__ import annotations

import dataclasses
import threading
from typing import Any

import numpy as np
from scipy import optimize

from .. import tree
from ..frontend.tracer import TracedArray
from ..frontend.tracer.conversion import as_traced
from ..frontend.tracer.errors import refusal

_texts: list[str] = []
_lock = threading.Lock()

_UNAVAILABLE = frozenset(
    "allvecs cg_niter constr constr_violation cov_x direc final_simplex fjac hess hess_inv ipvt "
    "jac lagrangian_grad maxcv multipliers nhev niter optimality qtf r v".split()
)
"""Fields that only some methods give, most of them by-products of the path that they took."""


def code_of(text: str) -> np.int64:
    """The number that stands for a text in a program."""
    with _lock:
        if text not in _texts:
            _texts.append(text)
        return np.int64(_texts.index(text))


@dataclasses.dataclass(frozen=True, eq=False)
class Message:
    """A text that the run picks. In the message of an exception, it becomes that text."""

    code: Any

    @staticmethod
    def among(texts: dict[int, str], key: Any) -> Message:
        return Message(sum((key == int(k)) * code_of(text) for k, text in texts.items()))

    def __str__(self) -> str:
        code = as_traced(self.code)
        return code.shown(lambda k: _texts[k])

    def __repr__(self) -> str:
        return str(self)

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __eq__(self, other: object) -> Any:
        return self.code == code_of(other) if isinstance(other, str) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self.code != code_of(other) if isinstance(other, str) else NotImplemented

    def __add__(self, other: str) -> str:
        return str(self) + other

    def __radd__(self, other: str) -> str:
        return other + str(self)

    def __contains__(self, part: str) -> bool:
        raise refusal("a solver's message is not known while tracing. Test its status instead.")


def _message(_: None, children: list[Any]) -> Any:
    (code,) = children
    if isinstance(code, TracedArray) or not isinstance(code, np.ndarray | np.integer):
        return Message(code)
    return np.array(_texts)[code] if code.ndim else _texts[code]


class OptimizeResult(optimize.OptimizeResult):
    def __init__(self, **fields: Any) -> None:
        self.update(fields)

    def __missing__(self, name: str) -> Any:
        if name in _UNAVAILABLE:
            raise refusal(
                f"a solver's result has no {name} when its problem depends on a traced value. "
                "For derivatives at the solution, use funcgrad.jacobian or funcgrad.hessian."
            )
        raise KeyError(name)


class RootResults(optimize.RootResults):
    def __init__(self, **fields: Any) -> None:
        self.update(fields)


def _register(kind: Any) -> None:
    tree.register(
        kind,
        lambda result: (result.values(), tuple(result)),
        lambda names, values: kind(**dict(zip(names, values, strict=True))),
    )


tree.register(Message, lambda message: ([message.code], None), _message)
_register(OptimizeResult)
_register(RootResults)
