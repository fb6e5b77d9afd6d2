"""Finding the roots of scalar functions, and the derivative of any root."""
