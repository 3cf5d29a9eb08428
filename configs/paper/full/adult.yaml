# Figs. 6 and 7 of the AFed paper: fronts on Adult.
# Full size.
base: adult
train: {rounds: 150, local_steps: 5, batch_size: null}
seeds: [0, 1, 2, 3, 4]
within: 0.025
methods: all
