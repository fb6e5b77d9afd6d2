"""Programs that solve a problem, and have the derivative of its exact solution."""
