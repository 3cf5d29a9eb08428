# AFed with a steered λ, on the small network of paper/reduced/utkface.
base: utkface
train: {rounds: 60, local_steps: 5}
method: {budget: 0.05}
seeds: [0, 1, 2]
within: 0.15
methods:
  afed_gan, steered to 0.05: {method.name: afed_gan, values: [null]}
