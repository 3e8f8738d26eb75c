"""One class for each pixel, measured by each label's Dice."""
