"""Python's loops and branches as the loops and branches of a program.

`resumable` makes a frame a value. The `driver` traces each side of a branch from a copy of it, and
`joining` makes one `cond` of them. `rolling` traces a loop's body once, for a `scan` or a `while`.
"""
