"""Times batchline beside other loaders. Run `python -m benchmarks --help` in the repository's root."""
