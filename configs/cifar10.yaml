# CIFAR-10 with the network, clients and augmentation of MOON's paper, for 70 of its 1,000 epochs.
# Add --method.name moon or fedprox to compare them.
data:
  name: cifar10
  path: data/cifar10
  validation: 0.1
partition:
  by: label
  clients: 10
  alpha: 0.5
model:
  network: moon
  latent: 84
  head: 84
  projection: 256
method:
  name: fedavg
train:
  rounds: 70
  local_epochs: 1
  batch_size: 64
  optimizer: momentum
  lr: 0.03
  augment: true
