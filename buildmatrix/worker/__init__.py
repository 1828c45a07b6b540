"""What runs inside a variant's environment.

It is copied there as the package `buildmatrix_worker`, so it uses relative imports and the standard
library alone. Only the benchmark process imports pytest and torch.

`building` makes the variant, and `timing` runs the suite on it. Neither imports the other. To time a variant, the
host starts the `agent`, and sends it the requests that `protocol` defines.
"""
