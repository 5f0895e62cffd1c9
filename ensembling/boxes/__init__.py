"""Detection, where a row is a page and its label or prediction is any number of boxes."""
