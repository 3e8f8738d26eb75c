"""Second opinions on a classifier's predictions: the companion network and the encoder."""
