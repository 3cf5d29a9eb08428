# The AFed paper's thesis: with one group a client, local debiasing has nothing to act on.
# Full size.
base: adult
seeds: [0, 1, 2, 3, 4]
within: 0.04
methods: all
grid:
  partition.alpha: [0, 0.1]
