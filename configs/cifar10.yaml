# CIFAR-10 as in MOON's paper: ten clients whose mix of classes differs.
data:
  name: cifar10
  path: data/cifar10
partition:
  by: label
  clients: 10
  alpha: 0.5
method:
  name: moon
