# Figs. 6 and 7 of the AFed paper: fronts on CelebA.
# Full size.
base: celeba
data: {size: 64}
train: {rounds: 150, local_steps: 5, batch_size: null}
seeds: [0, 1, 2, 3, 4]
within: 0.15
methods: [fedavg, budget, afed_gan, afed_g, fedreg, fairfed, fedfb, fedgft, central]
