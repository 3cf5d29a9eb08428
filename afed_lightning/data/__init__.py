"""From files to encoded rows at sites: `load` for training, `apply` for prediction."""
