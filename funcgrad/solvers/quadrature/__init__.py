"""Definite integrals. `integral.integral` is the entry."""
