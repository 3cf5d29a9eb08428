# Fig. 5 of the AFed paper, for `afed fit`: real and generated latents on CelebA, with the attribute head.
# Reduced for two cores.
data: {name: celeba, path: data/celeba}
partition: {by: identity, units: 20}
train: {rounds: 40}
method: {name: afed_gan, lam: 0, attribute_head: true}
latents: {plot: pca}
