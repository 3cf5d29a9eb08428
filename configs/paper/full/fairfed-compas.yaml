# FairFed against FedAvg on equal opportunity as the groups get more skewed, on COMPAS.
# Full size.
base: compas
seeds: [0, 1, 2, 3, 4]
method: {fairness: eo}
methods:
  fedavg:
  fairfed, reweighting:
    method: {name: fairfed, debias: reweight}
    values: [1]
  fairfed: [2, 3]
grid:
  partition.alpha: [0.1, 0.2, 0.5, 10, 5000]
