# A first front on Adult, in a few minutes on two cores.
base: adult
methods:
  fedavg:
  local:
  budget:
  scorecard:
  afed_gan: [0.25, 0.5, 0.8]
  fedreg: [0.1, 0.35, 0.7]
seeds: [0, 1]
