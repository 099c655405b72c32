"""The page of `batchline view`, and the server behind it."""
