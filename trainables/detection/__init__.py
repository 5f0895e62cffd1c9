"""The parts of a two-network Faster R-CNN, and of the language model that corrects it."""
