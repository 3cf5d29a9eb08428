"""Neural networks, trained by a Lightning client at each site."""
