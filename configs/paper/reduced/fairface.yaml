# Figs. 6 and 7 of the AFed paper: fronts on FairFace.
# Reduced for two cores, on a frozen backbone's features.
base: fairface
model: {backbone: facebook/dinov2-small}
seeds: [0, 1, 2]
within: 0.1
methods:
  fedavg:
  budget:
  afed_gan, steered to 0.05: {method.name: afed_gan, method.budget: 0.05, values: [null]}
  afed_g, steered to 0.05: {method.name: afed_g, method.budget: 0.05, values: [null]}
  fedreg: [1.5, 4]
  fairfed: [1.5, 4]
  fedfb: [0.15, 0.5]
  fedgft: [20, 80]
  central: [0.7, 1.5]
