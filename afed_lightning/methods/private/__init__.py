"""`fedavg` and `budget` under differential privacy: an additive model, fitted and judged from noisy sums alone."""
