"""Starting a run: its checks, its processes and its callbacks."""
