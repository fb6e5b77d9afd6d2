"""JAX-style transforms for plain NumPy."""
