# Figs. 1 and 2 of the AFed paper, for `afed fit`: each client's rows, and real against generated latents.
# Full size.
data: {name: toy}
train: {rounds: 150, local_steps: 5, batch_size: null}
method: {name: afed_gan, lam: 0}
latents: {plot: pca}
