"""The format of one sample, which signals and noise share."""

SAMPLE_RATE = 2048
SHAPE = (3, 4096)  # Hanford, Livingston and Virgo, for 2 s.

# Tensors hold strain in this unit, because the square of a real strain underflows in float32.
STRAIN_UNIT = 1e-21
