"""The public transforms: each stages a function, transforms the program and applies it."""
