"""Images: where they are kept, how they are decoded, and the cache that holds them decoded."""
