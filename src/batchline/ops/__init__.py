"""Transforms: declared as small values, checked when mapped, and fused where they can be."""
