"""What a check says: a report, a warning that it could not decide, or an error."""

from __future__ import annotations

from dataclasses import dataclass


class GradientError(AssertionError):
    """A derivative is wrong. The message says which entry, by how much, and where to look.

    >>> from funcgrad.testing import check_derivative
    >>> try:
    ...     check_derivative(lambda x: x * x, lambda x: x, 3.0)
    ... except GradientError as error:
    ...     print(str(error).splitlines()[0])
    The derivative of result with respect to x is wrong (order 1, hand-written).
    """


class UndecidedWarning(UserWarning):
    """Finite differences could not tell whether a derivative is right.

    >>> import warnings
    >>> warnings.simplefilter("error", UndecidedWarning)  # accept nothing but "right"
    >>> warnings.simplefilter("default", UndecidedWarning)
    """


@dataclass(frozen=True)
class Report:
    """The outcome of a check that found nothing wrong.

    `verdict` is "right" or "undecided", and `reason` says why it is undecided. `checked` lists the
    derivatives that were compared, and `evaluations` counts the calls that differences took. If
    `jit` could not trace the function, `uncompiled` says why.

    >>> from funcgrad.testing import check_derivative
    >>> report = check_derivative(lambda x: x * x, lambda x: 2 * x, 3.0)
    >>> report.verdict, report.checked
    ('right', ('order 1, hand-written',))
    """

    verdict: str
    reason: str | None
    checked: tuple[str, ...]
    evaluations: int
    uncompiled: str | None = None

    def __str__(self) -> str:
        return self.verdict if self.reason is None else f"{self.verdict}: {self.reason}"
