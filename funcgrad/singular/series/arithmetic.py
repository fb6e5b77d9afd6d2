"""Arrays of truncated series in ε, with real powers and powers of L = -log ε.

Each element keeps its first few terms. A NaN coefficient is the remainder: from that order on,
nothing is known. An element that is itself infinite or NaN is held at the order `NONFINITE`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...primitives.linear import multiply_absorbing

Array = np.ndarray[Any, Any]

Order = tuple[float, float]
"""`(p, q)` stands for ε^p / L^q, so the smaller of two orders has the larger terms."""

CONSTANT: Order = (0, 0)
NONFINITE: Order = (-math.inf, 0)

PRECISIONS = (3, 7)  # the terms that are kept at the first attempt, and at the last
_CANCELLED_FOR_GOOD = 4  # so many terms cancel only between two copies of one quantity


class PrecisionError(Exception):
    """All known terms of a value have cancelled, so the run must be repeated with more."""


def combined(first: Order, second: Order, times: float = 1) -> Order:
    """The order of `first * second**times`. Rounding lets three thirds make a whole."""
    p, q = (a + times * b for a, b in zip(first, second, strict=True))
    return _snapped(p), _snapped(q)


@functools.lru_cache(maxsize=1024)
def _shifted(orders: tuple[Order, ...], order: Order, times: float) -> tuple[Order, ...]:
    return tuple(x if x == NONFINITE else combined(x, order, times) for x in orders)


def _snapped(power: float) -> float:
    return power if power % 1 == 0 else round(power * 720_720e4) / 720_720e4


class Series:
    """`coefficients[k]` goes with `orders[k]`. The orders ascend, and there is at least one.

    `is_limit` masks the constant terms that the program could not have computed at the point.
    """

    __slots__ = ("coefficients", "is_limit", "orders", "precision")
    __array_ufunc__ = None  # an array on the left leaves the operator to us

    def __init__(
        self,
        orders: Sequence[Order],
        coefficients: Array,
        precision: int,
        is_limit: Array | bool = True,
    ) -> None:
        self.orders, self.coefficients, self.precision = orders, coefficients, precision
        self.is_limit = is_limit

    @staticmethod
    def of(x: Series | Array, precision: int) -> Series:
        if isinstance(x, Series):
            return x
        x = np.asarray(x)
        if (is_finite := np.isfinite(x)).all():
            return Series([CONSTANT], x[None], precision, False)
        parts = np.where(is_finite, 0, x), np.where(is_finite, x, 0)
        return Series([NONFINITE, CONSTANT], np.stack(parts), precision, False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.coefficients.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.coefficients.dtype

    def like(self, x: Any, order: Order = CONSTANT) -> Series:
        """A series of this type. At an `order`, NaN is the remainder."""
        if isinstance(x, Series):
            return x
        full = np.broadcast_to(np.asarray(x, self.dtype), self.shape)
        return Series.of(full, self.precision).shifted(order)

    def remainder(self, order: Order = CONSTANT) -> Series:
        return Series([order], np.full((1, *self.shape), np.nan, self.dtype), self.precision)

    def terms(self) -> Iterator[tuple[Order, Array]]:
        return ((order, self.coefficients[k, ...]) for k, order in enumerate(self.orders))

    def term(self, order: Order) -> Array:
        if order in self.orders:
            return self.coefficients[self.orders.index(order), ...]
        return np.zeros(self.shape, self.dtype)

    def part(self, keep: Callable[[Order], bool]) -> Series:
        return self.holding({order: c for order, c in self.terms() if keep(order)})

    def shifted(self, order: Order, times: float = 1) -> Series:
        """Multiplied by a power of ε and L."""
        if order == CONSTANT:
            return self
        return Series(_shifted(tuple(self.orders), order, times), self.coefficients, self.precision)

    def holding(self, terms: Mapping[Order, Array]) -> Series:
        return from_terms(terms, self.precision) if terms else self.like(0)

    def leading(self) -> tuple[Array, Array]:
        """For each element, the position of its first term among `orders`, and the coefficient."""
        first = np.argmax(self.coefficients != 0, 0)
        return first, np.take_along_axis(self.coefficients, first[None], 0)[0, ...]

    def standard(self) -> Array:
        """The limit as ε goes to 0. It is NaN where it is unknown."""
        limit = self.term(CONSTANT)
        for order, c in reversed([*self.terms()]):
            if order < CONSTANT:
                limit = np.where(c != 0, c if order == NONFINITE else c * np.inf, limit)
        return limit

    def computed(self) -> Array:
        """The value at the point, and NaN where only a limit gives one."""
        return np.where(self.is_limit, np.nan, self.standard())

    def marked(self, is_limit: Array | bool) -> Series:
        return Series(self.orders, self.coefficients, self.precision, is_limit)

    def is_unknown(self, up_to: Order = CONSTANT) -> Array:
        """Where the first term is the remainder, and may be as large as the order `up_to`."""
        first, lead = self.leading()
        is_early = np.array([NONFINITE < order <= up_to for order in self.orders])
        return np.isnan(lead) & is_early[first]

    def need_more(self, where: Array) -> None:
        """Ask for more terms, if there are more to be had."""
        if self.precision < PRECISIONS[-1] and where.any():
            raise PrecisionError

    def __neg__(self) -> Series:
        return Series(self.orders, -self.coefficients, self.precision, self.is_limit)

    def __add__(self, other: Any) -> Series:
        sums = Sums()
        for x in self, self.like(other):
            sums.add_all(x.orders, x.coefficients)
        return sums.total(self.precision)

    def __sub__(self, other: Any) -> Series:
        return self + -self.like(other)

    def __mul__(self, other: Any) -> Series:
        return product(self, self.like(other))

    __radd__, __rmul__ = __add__, __mul__


def from_terms(terms: Mapping[Order, Array], precision: int) -> Series:
    """Sort the terms, and keep `precision` of them in each element, and then the remainder."""
    orders = sorted(terms)
    return _truncated(orders, np.stack([terms[order] for order in orders]), precision)


def _truncated(orders: list[Order], stack: Array, precision: int) -> Series:
    if len(orders) > precision or not np.isfinite(stack).all():
        if CONSTANT in orders and (overflow := np.isinf(stack[orders.index(CONSTANT)])).any():
            terms = dict(zip(orders, stack, strict=True))
            nonfinite = terms.get(NONFINITE, 0) + np.where(overflow, terms[CONSTANT], 0)
            rest = {CONSTANT: np.where(overflow, 0, terms[CONSTANT]), NONFINITE: nonfinite}
            return from_terms({**terms, **rest}, precision)
        is_present = stack != 0
        ends = ~np.isfinite(stack) | (is_present & (_running_count(is_present) > precision))
        count = _running_count(ends)
        start = int(orders[0] == NONFINITE)
        stack[start:][ends[start:]] = np.nan
        stack[count > ends] = 0
    used = np.flatnonzero(stack.reshape(len(orders), -1).any(1))
    if not used.size:
        return Series([CONSTANT], stack[:1], precision)
    return Series([orders[k] for k in used], stack[used], precision)


def _running_count(flags: Array) -> Array:
    """Along the orders. `cumsum` would walk that short axis once for each element."""
    counts = flags.astype(np.int32)
    for k in range(1, len(counts)):
        counts[k] += counts[k - 1]
    return counts


def without_rounding(total: Array, size: Array, orders: Sequence[Order]) -> Array:
    """Sums, one for each order, with zero where terms whose magnitudes add up to `size` cancel.

    Left in, a rounding error at a negative order would be taken for a pole.
    """
    if total.dtype.kind == "c":  # either part may cancel without the other
        real, imag = (without_rounding(part, size, orders) for part in (total.real, total.imag))
        return np.stack([real, imag], axis=-1).view(total.dtype)[..., 0]
    eps = np.finfo(total.dtype).eps
    special, usual = {CONSTANT: 16 * eps, NONFINITE: 0}, eps**0.72
    noise = np.array([special.get(order, usual) for order in orders], total.dtype)
    return np.where(abs(total) < noise.reshape(-1, *[1] * (total.ndim - 1)) * size, 0, total)


class Sums:
    """Adds up terms by their orders, a stack of them at a time."""

    def __init__(self) -> None:
        self._stacks: list[tuple[Sequence[Order], Array, Array | None]] = []

    def add(self, order: Order, coefficient: Array, size: Array | None = None) -> None:
        """`size` is the sum of the magnitudes, if the coefficient is itself a sum."""
        self._stacks.append(([order], np.asarray(coefficient)[None], size))

    def add_all(self, orders: Sequence[Order], coefficients: Array) -> None:
        """Add terms of distinct orders."""
        self._stacks.append((orders, coefficients, None))

    def total(self, precision: int) -> Series:
        orders = sorted({order for each, _, _ in self._stacks for order in each})
        positions = {order: k for k, order in enumerate(orders)}
        dtype = np.result_type(*{stack.dtype for _, stack, _ in self._stacks})
        total = np.zeros((len(orders), *self._stacks[0][1].shape[1:]), dtype)
        sizes = np.zeros(total.shape, total.real.dtype)
        is_sum = np.zeros(len(orders), bool)
        is_met = is_sum.copy()
        for each, stack, size in self._stacks:
            rows: Any = [positions[order] for order in each]
            is_run = rows == [*range(rows[0], rows[0] + len(rows))]  # which needs no copy
            rows = slice(rows[0], rows[-1] + 1) if is_run else np.array(rows)
            total[rows] += stack
            sizes[rows] += abs(stack) if size is None else size
            is_sum[rows] = is_met[rows] | (size is not None)
            is_met[rows] = True
        if is_sum.any():
            sizes[~is_sum] = 0
            total = without_rounding(total, sizes, orders)
            is_cancelled = (total == 0) & (sizes != 0)
            if precision == PRECISIONS[-1] and is_cancelled.any():
                is_void = np.isnan(total) & (_running_count(is_cancelled) >= _CANCELLED_FOR_GOOD)
                total[is_void & (_running_count((total != 0) & ~is_void) == 0)] = 0
        return _truncated(orders, total, precision)


def product(
    x: Series, y: Series, contract: Callable[[Array, Array], Array] | None = None
) -> Series:
    """Multiply elementwise, or by a bilinear function that sums. In both, zero absorbs NaN."""
    sums, multiply = Sums(), contract or multiply_absorbing
    start = int(y.orders[0] == NONFINITE)
    for first, a in x.terms():
        if first == NONFINITE or start == len(y.orders):
            continue
        orders, stack = _shifted(tuple(y.orders[start:]), first, 1), y.coefficients[start:]
        if contract is None:
            sums.add_all(orders, multiply(a, stack))
        else:
            for order, b in zip(orders, stack, strict=True):
                sums.add(order, contract(a, np.asarray(b)), contract(abs(a), abs(b)))
    if NONFINITE in x.orders:
        sums.add(NONFINITE, multiply(x.term(NONFINITE), y.leading()[1]))
    if NONFINITE in y.orders:
        sums.add(NONFINITE, multiply(x.leading()[1], y.term(NONFINITE)))
    return sums.total(x.precision)


def linear(apply: Callable[..., Array], *xs: Series, is_sum: bool = False) -> Series:
    """Extend a linear function to series. With `is_sum`, it adds elements with positive weights."""
    sums = Sums()
    for order in {order for x in xs for order in x.orders}:
        terms = [x.term(order) for x in xs]
        size = None
        if is_sum:
            size = abs(apply(*(abs(c).astype(c.dtype) for c in terms)))
        sums.add(order, apply(*terms), size)
    return sums.total(xs[0].precision)


def stacked(rows: Sequence[Series]) -> Series:
    are_limits = np.stack([np.broadcast_to(x.is_limit, x.shape) for x in rows])
    return linear(lambda *terms: np.stack(terms), *rows).marked(are_limits)


def select(condition: Array, x: Series, y: Series) -> Series:
    if condition.all() or not condition.any():
        return x if condition.all() else y
    orders = {*x.orders, *y.orders}
    return x.holding({each: np.where(condition, x.term(each), y.term(each)) for each in orders})


def log_derivative(x: Series) -> Series:
    """ε times the derivative in ε, which leaves each power of ε as it is."""
    sums = Sums()
    for (p, q), c in x.part(NONFINITE.__ne__).terms():
        sums.add((p, q), multiply_absorbing(c, c.dtype.type(p)))
        if q:
            sums.add((p, q + 1), q * c)
    return sums.total(x.precision)


def log_integral(x: Series) -> Series:
    """The inverse of `log_derivative`. It vanishes with ε or, where it diverges, has O(1) open."""
    sums = Sums()
    for order, c in x.terms():
        p, q = order
        if order == NONFINITE:
            sums.add(order, np.where(c != 0, np.nan, c))
            continue
        if p <= 0 and (p or q <= 1):
            sums.add(CONSTANT, np.where(c != 0, np.nan, c))
        if not p:
            sums.add((0, q - 1), c / (q - 1) if q != 1 else 0 * c)
            continue
        for k in range(x.precision + 1):  # by parts
            sums.add((p, q + k), c / p)
            if q + k == 0:
                break
            c = -(q + k) * c / p
    return sums.total(x.precision)
