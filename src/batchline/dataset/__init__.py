"""The Dataset, and the views that remap its rows."""
