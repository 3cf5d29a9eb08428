# FairFace: gender by race (white or not), on five clients whose mix of groups differs.
data:
  name: fairface
  path: data/fairface
  # The set is nearly balanced. Keeping 40% of its white men and non-white women gives a gap to close.
  imbalance: 0.6
partition:
  by: group
  clients: 5
  alpha: 0.5
