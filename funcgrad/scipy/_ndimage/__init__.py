"""The linear filters and the resampling of `scipy.ndimage`."""

from . import filters, resampling  # noqa: F401 (they register overrides)
