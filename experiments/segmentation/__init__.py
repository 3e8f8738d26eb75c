"""Dice estimates for a U-Net across three retinal domains."""
