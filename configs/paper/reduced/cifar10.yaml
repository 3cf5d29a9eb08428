# MOON against FedAvg and FedProx on CIFAR-10.
# Reduced for two cores. Each μ is the best of three on validation rows: 0.1, 1 and 5, and 0.001, 0.01 and 0.1.
base: cifar10
train: {rounds: 8}
seeds: [0, 1, 2]
methods:
  fedavg:
  fedprox:
    method: {mu: 0.001}
  moon:
    method: {mu: 0.1}
grid:
  partition.alpha: [0.1, 0.5]
