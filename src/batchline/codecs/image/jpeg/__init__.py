"""JPEG: whole files, and crops that are decoded without the rest."""
