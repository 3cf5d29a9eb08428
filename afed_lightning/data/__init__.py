"""From files to encoded rows at sites: `load.load_dataset` for training, `apply.read_inputs` for prediction."""
