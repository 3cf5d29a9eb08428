# Fig. 5 of the AFed paper, for `afed fit`: real and generated latents on CelebA, without the attribute head.
# Full size.
data: {name: celeba, path: data/celeba, size: 64}
partition: {by: identity, units: 20}
train: {rounds: 150, local_steps: 5, batch_size: null}
method: {name: afed_gan, lam: 0, attribute_head: false}
latents: {plot: umap}
