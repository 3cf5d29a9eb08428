# Fig. 8 of the AFed paper: the share of clients in a round, on UTKFace.
# Full size.
base: utkface
data: {size: 64}
train: {rounds: 150, local_steps: 5, batch_size: null}
seeds: [0, 1, 2, 3, 4]
within: 0.15
methods: [fedavg, afed_gan, afed_g, fedreg, fairfed]
grid:
  train.participation: [0.2, 0.4, 0.6, 0.8]
