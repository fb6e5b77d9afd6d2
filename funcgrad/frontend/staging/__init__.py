"""A function and its arguments to a program."""
