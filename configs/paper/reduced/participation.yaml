# Fig. 8 of the AFed paper: the share of clients in a round, on UTKFace.
# Reduced for two cores.
base: utkface
train: {rounds: 30, local_steps: 5}
seeds: [0, 1, 2]
within: 0.15
methods:
  afed_gan: [2]
  afed_g: [2]
  fedreg: [0.7]
grid:
  train.participation: [0.2, 0.4, 0.6, 0.8]
