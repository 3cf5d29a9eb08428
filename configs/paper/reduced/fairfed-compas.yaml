# FairFed against FedAvg on equal opportunity as the groups get more skewed, on COMPAS.
# Reduced for two cores.
base: compas
train: {rounds: 40, batch_size: 256}
seeds: [0, 1, 2, 3, 4]
method: {fairness: eo}
methods:
  fedavg:
  fairfed, reweighting:
    method: {name: fairfed, debias: reweight}
    values: [1]
  fairfed: [2, 3]
grid:
  partition.alpha: [0.1, 0.5, 10]
