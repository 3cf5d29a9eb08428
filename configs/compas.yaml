# COMPAS: a new charge within two years, by race, on five clients whose mix of groups differs.
# The file is downloaded once and checked against its digest, unless data.path names it.
data:
  name: compas
partition:
  by: group
  clients: 5
  alpha: 0.5
