"""Python's branches on values that only the run will know.

The function is run once for each path (`paths`), and the paths become one program (`merging`).
"""
