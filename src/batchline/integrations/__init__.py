"""Thin fronts for frameworks, each imported only when it is used."""
