"""What every other package builds on: Field, Error, the Column interface, hashing and kernels."""
