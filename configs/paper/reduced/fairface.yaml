# Figs. 6 and 7 of the AFed paper: fronts on FairFace.
# Reduced for two cores.
base: fairface
train: {rounds: 20, local_steps: 3}
seeds: [0, 1, 2]
within: 0.15
methods:
  fedavg:
  budget:
  afed_gan: [0.7, 2, 5]
  afed_g: [0.7, 2, 5]
  fedreg: [0.7, 2]
  fairfed: [0.7, 2]
  fedfb: [0.5]
  fedgft: [8]
  central: [0.7, 2]
