"""What stands for a library's object, such as a spline, when it would hold traced values."""


class TracedFields:
    """A frozen dataclass whose fields are all that it holds, so a loop or a branch can carry it."""
