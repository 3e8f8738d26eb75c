"""One class for each image, measured by accuracy."""
