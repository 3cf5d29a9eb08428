# The cases of budget.yaml, for the scorecard.
base: adult
seeds: [0, 1, 2, 3, 4]
within: 0.025
methods:
  cell skew:
    method: {name: scorecard}
    partition: {by: cell, alpha: 0.1}
    values: [0.01, 0.02, 0.05, 0.1]
  equal opportunity:
    method: {name: scorecard, fairness: eo}
    values: [0.01, 0.02, 0.05, 0.1]
  equalized odds:
    method: {name: scorecard, fairness: eodds}
    values: [0.01, 0.02, 0.05, 0.1]
  sex and race:
    method: {name: scorecard}
    data: {sensitive: [sex, race]}
    values: [0.01, 0.02, 0.05, 0.1]
