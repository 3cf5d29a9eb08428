"""Giving each row its site and its split."""
