"""One module a file format, each behind the interface in `base`."""
