"""The Numba side of the image ops, imported only when a batch needs it."""
