"""Changes one thing at a time between our version of the paper's experiments and the authors'."""
