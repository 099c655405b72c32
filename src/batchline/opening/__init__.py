"""From what the user typed to a Dataset: once, for all formats."""
