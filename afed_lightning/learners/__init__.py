"""The kinds of model: each has an algorithm for the server, handlers for the sites, and a predictor."""
