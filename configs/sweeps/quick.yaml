# A first front on Adult, in a few minutes on two cores.
base: adult
methods:
  fedavg:
  local:
  budget:
  afed_gan: [0.2, 0.5, 1.0]
  fedreg: [0.2, 0.5, 1.0]
seeds: [0, 1]
