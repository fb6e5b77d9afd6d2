"""Numerical methods that take a function: root finders, quadrature and ODE solvers.

They are NumPy code on traced arrays, in loops that compile. A user's function reaches them as a
`Closure`. `solved` gives each the derivative of the exact solution.
"""
