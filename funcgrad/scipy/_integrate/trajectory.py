"""An ODE's solution at times that were not asked for in advance. Each use integrates again."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import tree
from ...api.derivatives import stop_gradient
from ...frontend.bounded.array import Bounded, as_bounded
from ...frontend.numpy.support import require
from ...frontend.tracer import TracedArray
from ...frontend.tracer.errors import refusal
from ...frontend.tracer.overrides import Function, dispatch, overrides
from ...ir import TracingError, current_trace
from ...solvers.ode.integration import Problem, Settings
from ...solvers.ode.solution import solve
from ...solvers.support import Array, finite_or_zero, real

_WRITTEN = (
    "this shows the same memory as a part of solve_ivp's result that has since been written to, "
    "and funcgrad cannot follow that write. Write to a .copy(), or pass t_eval."
)


def capacity(most: int, size: int) -> int:
    """How many states of this size to keep room for."""
    return min(most, max(64, 2**22 // size))


class Integration(NamedTuple):
    problem: Problem
    settings: Settings
    unpack: Function  # from the solver's rows to the user's
    end: Array

    def states_at(self, times: Array) -> Array:
        problem = self.problem._replace(times=times)
        solution, _ = solve("solve_ivp", problem, self.settings._replace(extrapolates=True))
        return self.unpack(solution.y).T

    def steps(self) -> tuple[Array, Array]:
        """The times and states of the steps, each of which keeps its share of a moving span."""
        room, start = capacity(2**14, self.problem.y0.size), self.problem.start
        settings = self.settings._replace(recorded_steps=room)
        _, report = solve("solve_ivp", stop_gradient(self.problem), settings)
        message = f"solve_ivp took over {room} steps, which is the most that it keeps. Pass t_eval."
        require(report.steps < room, TracingError, message)
        span = self.end - start
        # A time that is NaN is never reached.
        times = np.where(np.arange(room) <= report.steps, report.step_times, np.nan)
        moving = start + span * finite_or_zero(stop_gradient((times - start) / span))
        times = stop_gradient(times) + (moving - stop_gradient(moving))
        return times[: report.steps + 1], self.states_at(times)[:, : report.steps + 1]


class DenseOutput:
    """Stands for SciPy's `OdeSolution`."""

    def __init__(self, integration: Integration) -> None:
        self._integration = integration
        ends = integration.problem.start, integration.end
        self.ascending = ends[1] >= ends[0]
        self.t_min, self.t_max = np.minimum(*ends), np.maximum(*ends)

    def __call__(self, t: Any) -> Array:
        if (times := real(t)).ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        if not times.ndim:
            return self._integration.states_at(times[None])[:, 0]
        order = np.argsort(np.where(self.ascending, 1, -1) * stop_gradient(times))
        return self._integration.states_at(times[order])[:, np.argsort(order)]

    def __getattr__(self, name: str) -> Any:
        if name in ("ts", "interpolants", "n_segments"):
            raise refusal(f"the dense output of a traced ODE has no {name}. Call it on times.")
        raise AttributeError(name)


class AtEachStep(Bounded):
    """An array with an axis along the solver's steps, whose number only the run decides.

    Its first and last entries are at hand. The whole is computed if anything else is asked for.
    """

    __slots__ = ("axis", "ends", "whole")

    def __init__(self, ends: Array, axis: int, whole: Callable[[], Array]) -> None:
        TracedArray.__init__(self, ends.storage)
        self.ends, self.axis, self.whole = ends, axis, whole

    @staticmethod
    def pair(integration: Integration, y_end: Array) -> tuple[AtEachStep, AtEachStep]:
        """The times and the states."""
        problem, found = integration.problem, dict[Any, tuple[Array, Array]]()
        times: Array = np.stack([problem.start, integration.end])
        states = integration.unpack(np.stack([problem.y0, y_end])).T
        at_first = times.storage.value, states.storage.value

        def steps() -> tuple[Array, Array]:
            if (trace := current_trace()) not in found:
                found[trace] = integration.steps()
                for whole, ends, value in zip(found[trace], (times, states), at_first, strict=True):
                    if ends.storage.value is not value:  # as after `y = found.y[:, -1]; y += dose`
                        whole[..., 0], whole[..., -1] = ends[..., 0], ends[..., 1]
                    whole.storage.may_be(ends.storage, _WRITTEN)
            return found[trace]

        return AtEachStep(times, 0, lambda: steps()[0]), AtEachStep(states, 1, lambda: steps()[1])

    root = property(lambda self: as_bounded(self.whole()).root)
    region = property(lambda self: as_bounded(self.whole()).region)

    @property
    def ndim(self) -> int:
        return self.ends.ndim

    def length(self) -> Any:
        return len(self.ends) if self.axis else super().length()

    def __len__(self) -> int:
        return len(self.ends if self.axis else self.whole())

    def item_at(self, key: Any) -> Array:
        entries = list(key) if isinstance(key, tuple) else [key]
        is_basic = all(x is ... or isinstance(x, int | np.integer | slice) for x in entries)
        if not is_basic or self.ends.storage.read().value is None:
            return self.whole()[key]
        at = entries.index(...) if ... in entries else len(entries)
        entries[at : at + 1] = [slice(None)] * (self.ndim - len(entries) + (... in entries))
        if entries[self.axis] in (0, -1, slice(-1, None), slice(1)):
            return self.ends[key]
        if entries[self.axis] != slice(None):
            return self.whole()[key]
        axis = sum(isinstance(x, slice) for x in entries[: self.axis])
        return AtEachStep(self.ends[key], axis, lambda: self.whole()[key])


@overrides(AtEachStep, when="argument")
def _apply(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    first = args[0] if args else None
    if isinstance(first, AtEachStep):
        if function is operator.getitem:
            return first.item_at(args[1])
        if function is np.transpose and len(args) == 1 and not kwargs:
            return AtEachStep(first.ends.T, first.ndim - 1 - first.axis, lambda: first.whole().T)
    args, kwargs = tree.map(lambda x: x.whole() if type(x) is AtEachStep else x, (args, kwargs))
    return dispatch(function, *args, **kwargs)
