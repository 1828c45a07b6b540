"""What runs inside a variant's environment.

It is copied there as the package `buildmatrix_worker`, so it uses relative imports and the standard
library alone. Only the benchmark process imports pytest and torch.
"""
