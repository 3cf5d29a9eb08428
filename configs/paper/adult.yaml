# AFed-GAN on Adult, with the paper's settings (section VI-A) and its equations to the letter.
# `--method.name afed_g` gives the paper's other method; add `--method.moment_weight 0` for Eq. 13 alone.
data:
  name: adult
  numeric: standard
partition:
  by: group
  clients: 5
  alpha: 0.5
model:
  latent: 64
  head: 32
train:
  rounds: 150
  local_steps: 5
  batch_size: null
  optimizer: adam
  lr: 0.005
  schedule: constant
server:
  optimizer: average
method:
  name: afed_gan
  lam: 1.0
  penalty: printed
  attribute_weight: 1.0
  noise: 32
  generator_lr: 0.0001
  generator_activation: false
  condition_scale: 1.0
  gan_steps: 5
  score_weight: 0.0
  gan_batch_size: null
  gan_loss: printed
  discriminator_lr: 0.0003
  discriminator_condition: false
