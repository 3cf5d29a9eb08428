# Figs. 6 and 7 of the AFed paper: fronts on UTKFace.
# Reduced for two cores.
base: utkface
train: {rounds: 30, local_steps: 5}
seeds: [0, 1, 2]
within: 0.15
methods:
  fedavg:
  budget:  # one model, as `afed fit` trains on pictures; a sweep's default is three
    method: {folds: 1, solve_on: auto, slack: 0}
  afed_gan: [0.7, 2, 5, 15]
  afed_g: [0.7, 2, 5, 15]
  fedreg: [0.7, 2]
  fairfed: [0.7, 2]
  fedfb: [0.1, 0.5, 2]
  fedgft: [2, 8]
  central: [0.7, 2]
