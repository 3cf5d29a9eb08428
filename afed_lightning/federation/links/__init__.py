"""Links that need torch. The one within a process is in `boundary`, and the one to real sites in `sites`."""
