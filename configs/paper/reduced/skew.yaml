# The AFed paper's thesis: with one group a client, local debiasing has nothing to act on.
# Reduced for two cores.
base: adult
partition: {alpha: 0}
seeds: [0, 1, 2, 3, 4]
within: 0.04
methods:
  fedavg:
  budget:
  scorecard:
  afed_gan: [0.8]
  afed_g: [0.9]
  fedreg: [0.7]
  fairfed: [0.7]
  fedfb: [0.3]
  fedgft: [10]
