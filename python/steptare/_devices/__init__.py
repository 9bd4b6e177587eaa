"""Accelerators, and the values that are on them."""
