"""Additive models, fitted from sums over rows. Nothing here imports torch."""
