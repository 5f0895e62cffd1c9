"""What a worker does: data, transforms, model families, the training loop, saved models."""
