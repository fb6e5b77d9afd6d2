"""Passes on the loop IR that decide what runs together, and where it is stored."""
