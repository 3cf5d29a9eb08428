name: old
data.label: hired
data.sensitive: [sex]
data.site: office
train.rounds: 2
wandb.mode: disabled
method.budget: 0.1
methods:
  local: {method.name: local}
  budget: {method.name: budget}
  afed_gan: {method.name: afed_gan}
  ratio: {method.name: budget, method.ratio: 0.8}
grid: {}
seeds: [0]
within: 0.05
