"""What protects a response on its way out of a site: noise, its accounting, and secure sums."""
