"""The library's own networks, LeNet-5 and ResNet, with their training and their file."""
