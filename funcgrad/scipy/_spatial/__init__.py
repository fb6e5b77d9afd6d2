"""The distances and the rotations of `scipy.spatial`."""

from . import distances, rotations  # noqa: F401 (they register overrides)
