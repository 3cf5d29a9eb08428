# AFed on Adult with the paper's settings, and its equations to the letter.
# Reduced for two cores.
base: adult
data: {numeric: standard}
train: {rounds: 100, batch_size: 128}
seeds: [0, 1, 2, 3, 4]
methods:
  afed_gan, as printed: {base: paper/adult, values: [1]}
  afed_g, as printed:
    base: paper/adult
    method: {name: afed_g, moment_weight: 0}
    values: [1]
