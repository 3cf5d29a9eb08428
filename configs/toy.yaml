# The AFed paper's example: four Gaussians over four clients, each of which draws 85% of its rows from one.
data:
  name: toy
