"""Recursive filters: one pass over the samples, in SciPy's transposed direct form II."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import signal

from ...api.loops import scan
from ...frontend.numpy.support import (
    UNROLLED_STEPS,
    Array,
    filled,
    floating,
    folded,
    owned,
    part,
    require,
    standard,
)
from ...frontend.tracer import to_operand
from ...frontend.tracer.conversion import holds_tracer
from ...frontend.tracer.errors import refusal, require_default
from ...frontend.tracer.overrides import overrides
from ...frontend.tracer.values import known_value
from .._sliding import sliding
from .._splines import trailed

_PADDINGS: dict[str, dict[str, Any]] = {
    "odd": {"mode": "reflect", "reflect_type": "odd"},
    "even": {"mode": "reflect"},
    "constant": {"mode": "edge"},
}


def _cascade(b: Array, a: Array, x: Array, state: Array) -> list[Array]:
    """The output and the last state of filters in series, each with a row of `b` and of `a`.

    Time runs along the first axis of `x`. The state is by filter, by delay and then by channel.
    """
    count, order = state.shape[:2]
    if order > UNROLLED_STEPS:
        b, a = (trailed(each[0], x.ndim - 1) for each in (b, a))

        def step_as_vector(delays: Array, sample: Array) -> tuple[Array, Array]:
            y = delays[0] + b[0] * sample
            moved = np.concatenate([delays[1:], np.zeros_like(delays[:1])])
            return moved + b[1:] * sample - a[1:] * y, y

        last, y = scan(step_as_vector, state[0], x)
        return [y, last[None]]

    taps = [list(zip(*rows, strict=True)) for rows in zip(b, a, strict=True)]

    def step(carry: list[Array], sample: Array) -> tuple[list[Array], Array]:
        after = []
        for k, ((gain, _), *rest) in enumerate(taps):
            first, *delayed = *carry[k * order : (k + 1) * order], 0
            y = first + gain * sample
            after += [
                z + ahead * sample - back * y
                for z, (ahead, back) in zip(delayed, rest, strict=True)
            ]
            sample = y
        return after, sample

    delays, y = scan(step, list(state.reshape(count * order, *x.shape[1:])), x)
    return [y, np.stack(delays).reshape(state.shape)]


def _in_common_dtype(*values: Any) -> list[Any]:
    arrays = [None if x is None else owned(x) for x in values]
    dtype = np.result_type(*(x.dtype for x in arrays if x is not None))
    return [None if x is None else floating(x.astype(dtype)) for x in arrays]


def _normalised(b: Array, a: Array) -> tuple[Array, Array]:
    """Of one length, with `a[0]` made 1."""
    b, a = np.atleast_1d(b, a)
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ValueError(f"b and a must be vectors that are not empty, not {b.shape} and {a.shape}")
    require(standard(a[0]) != 0, ValueError, "the first coefficient of a must not be 0")
    size = max(len(b), len(a))
    return np.pad(b / a[0], (0, size - len(b))), np.pad(a / a[0], (0, size - len(a)))


def _without_feedback(b: Array, x: Array, state: Array) -> list[Array]:
    order, rest = len(b) - 1, [(0, 0)] * (x.ndim - 1)
    if x.ndim == 1:
        full = np.convolve(x, b)
    else:
        full = sliding(np.pad(x, [(order, order), *rest]), trailed(b[::-1], x.ndim - 1))
    full = full + np.pad(state, [(0, len(x)), *rest])
    return [full[: len(x)], full[len(x) :]]


@overrides(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    b, a, x, zi = _in_common_dtype(b, a, x, zi)
    has_feedback, (b, a) = a.size > 1, _normalised(b, a)
    axis = normalize_axis_index(operator.index(axis), x.ndim)
    x = np.moveaxis(x, axis, 0)
    state = filled((len(b) - 1, *x.shape[1:]), 0, x.dtype)
    if zi is not None:
        if zi.ndim != x.ndim or zi.shape[axis] != len(state):
            raise ValueError(f"Unexpected shape for zi: {zi.shape}, with {len(state)} delays")
        state = np.broadcast_to(np.moveaxis(zi, axis, 0), state.shape)
    if has_feedback:
        y, (last,) = _cascade(b[None], a[None], x, state[None])
    else:
        y, last = _without_feedback(b, x, state)
    y, last = (owned(np.moveaxis(each, 0, axis)) for each in (y, last))
    return y if zi is None else (y, last)


def _sections(sos: Array) -> Array:
    sos = np.atleast_2d(sos)
    if sos.shape[1:] != (6,):
        raise ValueError("sos array must be shape (n_sections, 6)")
    require(standard(sos[:, 3]) == 1, ValueError, "sos[:, 3] should be all ones")
    return sos


@overrides(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sos, x, zi = _in_common_dtype(sos, x, zi)
    sos, axis = _sections(sos), normalize_axis_index(operator.index(axis), x.ndim)
    shape = len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :]
    if zi is not None and zi.shape != shape:
        raise ValueError(f"Invalid zi shape: it must be {shape}, not {zi.shape}.")
    state = np.moveaxis(filled(shape, 0, x.dtype) if zi is None else zi, axis + 1, 1)
    y, last = _cascade(sos[:, :3], sos[:, 3:], np.moveaxis(x, axis, 0), state)
    y = owned(np.moveaxis(y, 0, axis))
    return y if zi is None else (y, owned(np.moveaxis(last, 1, axis + 1)))


@overrides(signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Array:
    """At rest under a unit input, each delay holds the sum of what the later ones are fed."""
    b, a = _normalised(*_in_common_dtype(b, a))
    return owned(np.cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1])


@overrides(signal.sosfilt_zi)
def sosfilt_zi(sos: Any) -> Array:
    sos = floating(owned(sos))
    if sos.shape[1:] != (6,):
        raise ValueError("sos must be shape (n_sections, 6)")
    level, states = 1, []
    for b, a in sos.reshape(-1, 2, 3):
        states.append(level * lfilter_zi(b, a))
        level = level * b.sum() / a.sum()
    return np.stack(states)


def _both_ways(run: Any, rest: Array, x: Any, axis: Any, padtype: Any, padlen: Any) -> Array:
    """`run(x, zi)` filters along the first axis. Each pass starts at `rest`, scaled."""
    if padtype is not None and padtype not in _PADDINGS:
        raise ValueError(f"padtype must be 'even', 'odd', 'constant', or None, not {padtype!r}.")
    x, edge = np.moveaxis(owned(x), axis, 0), 0 if padtype is None else operator.index(padlen)
    if len(x) <= edge:
        raise ValueError(f"The length of x must be greater than padlen, which is {edge}.")
    if edge:
        x = np.pad(x, [(edge, edge)] + [(0, 0)] * (x.ndim - 1), **_PADDINGS[padtype])
    for _ in range(2):
        x = run(x, trailed(owned(rest), x.ndim - 1) * x[:1])[0][::-1]
    return owned(np.moveaxis(part(x, 0, edge, len(x) - edge), 0, axis))


@overrides(signal.filtfilt)
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: Any = -1,
    padtype: Any = "odd",
    padlen: Any = None,
    method: str = "pad",
    irlen: Any = None,
) -> Array:
    require_default("scipy.signal.filtfilt's method", method, "pad")
    rest = lfilter_zi(b, a) if holds_tracer([b, a]) else signal.lfilter_zi(b, a)
    padlen = 3 * (len(rest) + 1) if padlen is None else padlen
    return _both_ways(lambda x, zi: lfilter(b, a, x, 0, zi), rest, x, axis, padtype, padlen)


@overrides(signal.sosfiltfilt)
def sosfiltfilt(
    sos: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None
) -> Array:
    sections = _sections(owned(sos))
    if padlen is None and padtype is not None:
        use, fix = "scipy.signal.sosfiltfilt, to choose its padding,", "Pass padlen."
        unused = known_value(to_operand(standard(sections[:, 2::3]) == 0), use, fix)
        padlen = 3 * (2 * len(sections) + 1 - unused.sum(axis=0).min())
    rest = sosfilt_zi(sections)
    return _both_ways(lambda x, zi: sosfilt(sections, x, 0, zi), rest, x, axis, padtype, padlen)


@overrides(signal.freqz)
def freqz(b: Any, a: Any = 1, worN: Any = 512, whole: bool = False, **options: Any) -> Any:  # noqa: N803
    b, a = np.atleast_1d(owned(b), owned(a))
    if b.ndim > 1 or a.ndim > 1 or options.get("plot") or holds_tracer([worN, *options.values()]):
        raise refusal("scipy.signal.freqz traces only the vectors b and a, and cannot plot.")
    frequencies, delay = signal.freqz([0, 1], 1, worN, whole, **options)
    above, below = (
        folded(lambda total, c: total * delay + c, filled(delay.shape, 0, complex), x[::-1])
        for x in (b, a)
    )
    return frequencies, above / below
