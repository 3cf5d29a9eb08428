# AFed on Adult with the paper's settings, and its equations to the letter.
# Full size.
base: adult
data: {numeric: standard}
seeds: [0, 1, 2, 3, 4]
methods:
  afed_gan, as printed: {base: paper/adult, values: [0.3, 1, 3, 10]}
  afed_g, as printed:
    base: paper/adult
    method: {name: afed_g, moment_weight: 0}
    values: [0.3, 1, 3, 10]
