"""The sites' half: their rows, their client and their state."""
