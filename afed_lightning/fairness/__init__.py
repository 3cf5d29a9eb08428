"""Limits as constraints, their Lagrange multipliers, and the decision rule that post-processing gives."""
