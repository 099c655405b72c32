"""Encoded bytes to arrays and back."""
