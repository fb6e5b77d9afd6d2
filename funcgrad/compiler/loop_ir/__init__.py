"""The loop IR, which lies between programs on arrays and machine code."""
