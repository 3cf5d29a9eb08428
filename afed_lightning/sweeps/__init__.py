"""Planning and running many runs."""
