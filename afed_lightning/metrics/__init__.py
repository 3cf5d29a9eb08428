"""Sums over rows, and the metrics that follow from them."""
