# Fig. 9 of the AFed paper: with and without the attribute head, on UTKFace.
# Reduced for two cores.
base: utkface
train: {rounds: 30, local_steps: 5}
seeds: [0, 1, 2]
within: 0.15
methods:
  afed_gan: [2, 5]
  afed_g: [2, 5]
  afed_gan, no attribute head:
    method: {name: afed_gan, attribute_head: false}
    values: [2, 5]
  afed_g, no attribute head:
    method: {name: afed_g, attribute_head: false}
    values: [2, 5]
