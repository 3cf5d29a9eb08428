# Every method on Adult, each at its own trade-off values, over five seeds.
base: adult
methods: all
seeds: [0, 1, 2, 3, 4]
within: 0.02
