# Figs. 6 and 7 of the AFed paper: fronts on Adult.
# Reduced for two cores.
base: adult
seeds: [0, 1, 2, 3, 4]
within: 0.025
methods:
  fedavg:
  local:
  budget:
  scorecard:
  afed_gan: [0.25, 0.5, 0.8]
  afed_g: [0.25, 0.5, 0.9]
  fedreg: [0.1, 0.35, 0.7]
  fairfed: [0.1, 0.35, 0.7]
  fedfb: [0.01, 0.05, 0.3]
  fedgft: [0.5, 2, 10]
  central: [0.1, 0.35, 0.7]
