# MOON against FedAvg and FedProx on CIFAR-10.
# Full size.
base: cifar10
train: {rounds: 100, local_epochs: 10, lr: 0.01, schedule: constant}
seeds: [0, 1, 2]
methods:
  fedavg:
  fedprox:
    method: {mu: 0.01}
  moon:
    method: {mu: 1}
  moon, μ 5:
    method: {name: moon, mu: 5}
grid:
  partition.alpha: [0.1, 0.5]
