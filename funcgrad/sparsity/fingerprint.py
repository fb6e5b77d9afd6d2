"""Moved to `control`."""

from ..control.fingerprint import fingerprint

__all__ = ["fingerprint"]
