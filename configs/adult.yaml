# Adult: income over $50K, by sex, on five clients whose mix of groups differs.
data:
  name: adult
partition:
  by: group
  clients: 5
  alpha: 0.5
