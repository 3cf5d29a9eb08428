"""Clients, the server, and the one exchange between them."""
