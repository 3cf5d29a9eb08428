# The AFed paper's thesis: with one group a client, local debiasing has nothing to act on.
# Reduced for two cores.
base: adult
partition: {alpha: 0}
seeds: [0, 1, 2, 3, 4]
within: 0.04
methods:
  fedavg:
  budget:
  afed_gan: [1.0]
  afed_g: [1.0]
  fedreg: [1.0]
  fairfed: [1.0]
  fedfb: [0.3]
  fedgft: [10]
