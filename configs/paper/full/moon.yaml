# MOON against FedAvg and FedProx under label skew.
# Full size.
base: utkface
data: {size: 64, imbalance: 0}
partition: {by: label, clients: 10}
train: {rounds: 100, local_epochs: 10, optimizer: sgd, lr: 0.01}
seeds: [0, 1, 2, 3, 4]
within: 1
methods: [fedavg, moon, fedprox]
grid:
  partition.alpha: [0.1, 0.5, 5]
