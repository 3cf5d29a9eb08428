# CelebA: wavy hair by sex, with the official splits and twenty training people to a client.
data:
  name: celeba
  path: data/celeba
partition:
  by: identity
  units: 20
