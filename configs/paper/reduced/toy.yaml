# Figs. 1 and 2 of the AFed paper, for `afed fit`: each client's rows, and real against generated latents.
# Reduced for two cores.
data: {name: toy}
# The defaults for tables make G match each group's mean score, and little else. This G learns the spread too.
method: {name: afed_gan, lam: 0, condition_scale: 1, score_weight: 0, gan_steps: 10}
latents: {plot: pca}
