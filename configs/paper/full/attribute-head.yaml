# Fig. 9 of the AFed paper: with and without the attribute head, on UTKFace.
# Full size.
base: utkface
data: {size: 64}
train: {rounds: 150, local_steps: 5, batch_size: null}
seeds: [0, 1, 2, 3, 4]
within: 0.15
methods:
  afed_gan:
  afed_g:
  afed_gan, no attribute head:
    method: {name: afed_gan, attribute_head: false}
  afed_g, no attribute head:
    method: {name: afed_g, attribute_head: false}
