# Figs. 1 and 2 of the AFed paper, for `afed fit`: each client's rows, and real against generated latents.
# Reduced for two cores.
data: {name: toy}
method: {name: afed_gan, lam: 0}
latents: {plot: pca}
