"""LeNet-5, its training and files, and the way in which any model is called."""
