"""From values to the model's inputs, the label and the groups, agreed by all sites."""
