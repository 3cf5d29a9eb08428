"""What protects an answer on its way out of a site: noise, its accounting, and secure sums."""
