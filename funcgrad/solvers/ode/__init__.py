"""Initial value problems. `solution.solve` is the entry.

The methods and their control of the step follow Hairer, Nørsett and Wanner, "Solving Ordinary
Differential Equations", volumes I and II.
"""
