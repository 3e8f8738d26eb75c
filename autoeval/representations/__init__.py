"""From the model outputs of a set to label-free vectors."""
