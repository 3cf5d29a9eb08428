# Does `budget` keep to its budget under strong skew, for the other gaps, and for four groups?
base: adult
seeds: [0, 1, 2, 3, 4]
within: 0.025
# One model, as in docs/results.md. Without these four lines, each run trains the default three.
method: {folds: 1, solve_on: all, slack: 0}
data: {bins: 48}
model: {latent: 64}
train: {sparsity: 0.01}
methods:
  cell skew:
    method: {name: budget}
    partition: {by: cell, alpha: 0.1}
    values: [0.01, 0.02, 0.05, 0.1]
  equal opportunity:
    method: {name: budget, fairness: eo}
    values: [0.01, 0.02, 0.05, 0.1]
  equalized odds:
    method: {name: budget, fairness: eodds}
    values: [0.01, 0.02, 0.05, 0.1]
  sex and race:
    method: {name: budget}
    data: {sensitive: [sex, race]}
    values: [0.01, 0.02, 0.05, 0.1]
