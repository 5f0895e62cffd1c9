"""Batched transforms: fronts that prepare raw rows, and augmentations with their views."""
