"""Turns innermost counted loops into streams, where their steps turn out to be independent.

What cannot be proven while compiling is tested once before the loop: that no index wraps or leaves
its array, and that no step reads what another writes. If that guard fails, the loop runs as it was.
"""

from .streams import vectorise

__all__ = ["vectorise"]
