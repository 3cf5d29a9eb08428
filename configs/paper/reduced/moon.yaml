# MOON against FedAvg and FedProx under label skew.
# Reduced for two cores.
base: adult
partition: {by: label, clients: 10}
train: {rounds: 30, local_steps: 10, batch_size: 64, optimizer: sgd, lr: 0.1}
seeds: [0, 1, 2, 3, 4]
within: 1
methods: [fedavg, moon, fedprox]
grid:
  partition.alpha: [0.1, 0.5]
