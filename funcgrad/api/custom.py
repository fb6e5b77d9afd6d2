"""Functions whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from typing import Any, ClassVar

from .. import tree
from ..control.custom.rules import custom_jvp_p, custom_vjp_p
from ..frontend.rewriter import rewritten
from ..frontend.staging.custom_call import CustomCall
from ..frontend.staging.options import names_in, positions_in
from ..frontend.staging.subfunction import require_functions
from ..frontend.staging.transformed import Function, Wrapper, name_of
from ..frontend.tracer.state import state
from ..ir import Primitive, current_source, current_trace


class _Custom(Wrapper):
    _primitive: ClassVar[Primitive]

    def __init__(
        self,
        fun: Function,
        nondiff_argnums: int | Iterable[int] = (),
        nondiff_argnames: str | Iterable[str] = (),
    ) -> None:
        super().__init__(type(self), fun)
        named = [_position_of(fun, name) for name in names_in("nondiff_argnames", nondiff_argnames)]
        self._options["nondiff_argnums"] = (
            *positions_in("nondiff_argnums", nondiff_argnums),
            *named,
        )
        self._rules: tuple[Function, ...] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_trace() is None:
            return self._fun(*args, **kwargs)
        call = CustomCall(self._fun, args, kwargs, self._options["nondiff_argnums"])
        for log in state.logs:
            log.note_attribute(self, "_rules")
        return call.bind(self._primitive, self._rules)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rules": self._rules}


def _position_of(fun: Function, name: str) -> int:
    parameters = list(inspect.signature(fun).parameters)
    if name not in parameters:
        raise ValueError(
            f"{current_source()}: nondiff_argnames has {name!r}, but {name_of(fun)} takes only "
            f"({', '.join(parameters)})."
        )
    return parameters.index(name)


class custom_jvp(_Custom):  # noqa: N801 (used as a decorator)
    """A function with its own forward rule, from which reverse mode follows.

    Arguments that `nondiff_argnums` or `nondiff_argnames` pick have no derivative, and may be
    any object.

    >>> import funcgrad as fg, numpy as np
    >>> @custom_jvp
    ... def rounded(x):
    ...     return np.round(x)
    >>> @rounded.defjvp
    ... def straight_through(primals, tangents):
    ...     return rounded(*primals), tangents[0]
    >>> fg.value_and_grad(rounded)(1.3)
    (np.float64(1.0), np.float64(1.0))
    """

    _primitive = custom_jvp_p

    def defjvp(self, jvp: Function) -> Function:
        """Set the rule `jvp(*nondiff, primals, tangents)`, which gives `(result, tangent)`."""
        require_functions("defjvp", jvp)
        self._rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Set one rule `jvp(tangent, result, *primals)` for each argument; `None` stands for 0.

        >>> import funcgrad as fg
        >>> product = custom_jvp(lambda x, y: x * y)
        >>> product.defjvps(lambda dx, result, x, y: dx * y, None)
        >>> fg.grad(product, argnums=(0, 1))(2.0, 3.0)
        (np.float64(3.0), np.float64(0.0))
        """
        if self._options["nondiff_argnums"]:
            raise TypeError("defjvps cannot be used with nondiff_argnums. Use defjvp.")
        self.defjvp(functools.partial(_sum_of_jvps, self, jvps))


def _sum_of_jvps(
    fun: custom_jvp, jvps: tuple[Function | None, ...], primals: Any, tangents: Any
) -> tuple[Any, Any]:
    if len(jvps) != len(primals):
        raise TypeError(f"defjvps got {len(jvps)} rules, but {fun!r} has {len(primals)} arguments.")
    result = fun(*primals)
    pairs = zip(jvps, tangents, strict=True)
    terms = [rewritten(jvp)(dx, result, *primals) for jvp, dx in pairs if jvp is not None]
    return result, tree.map(lambda *each: sum(each[1:], each[0]), *terms) if terms else None


class custom_vjp(_Custom):  # noqa: N801 (used as a decorator)
    """A function with its own reverse rule. Forward mode raises.

    `nondiff_argnums` and `nondiff_argnames` are as for `custom_jvp`.

    >>> import funcgrad as fg, numpy as np
    >>> @custom_vjp
    ... def clip_gradient(x):
    ...     return x
    >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    >>> fg.grad(lambda x: 5 * clip_gradient(x))(2.0)
    np.float64(1.0)
    """

    _primitive = custom_vjp_p

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Set the two passes.

        `fwd(*args)` gives `(result, residuals)`. `bwd(*nondiff, residuals, cotangent)` gives a
        tuple with a cotangent for each other argument, where `None` stands for zero.
        """
        require_functions("defvjp", fwd, bwd)
        self._rules = fwd, bwd
