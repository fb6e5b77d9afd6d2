"""Passes from programs on arrays to simpler ones, before any loop exists."""
