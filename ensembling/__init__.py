"""Predictions in, blend out. Nothing here imports Ray, the trainables or the driver."""
