# Does `budget` keep to its budget under strong skew, for the other gaps, and for four groups?
base: adult
seeds: [0, 1, 2, 3, 4]
within: 0.025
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
