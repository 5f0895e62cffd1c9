"""A small neural stacker: one hidden layer that corrects the linear stacker."""

from dataclasses import replace

import numpy as np

from ensembling.blenders.base import Formula, Sample, centre_and_spread, standardise
from ensembling.blenders.likelihood import Likelihood
from ensembling.blenders.stackers import fit_linear

_N_HIDDEN = 16
_MOST_STEPS = 400
_MOST_EPOCHS = 30
_BATCH_ROWS = 256
_LEARNING_RATE = 0.015
_WEIGHT_DECAY = 0.1


def fit_neural(sample: Sample) -> Formula:
    linear, likelihood = fit_linear(sample), Likelihood(sample)
    start = linear.predict(sample.stack)
    centre, spread = centre_and_spread(sample.stack)
    unit = 1.0 if sample.scale == "logits" else float(spread.mean())

    # A row for each hidden unit: its weight for each member, its bias, and its output weight.
    # The output starts at zero, so the network starts as the linear stacker.
    rng = np.random.default_rng(sample.options.seed)
    units = rng.normal(size=(_N_HIDDEN, sample.n_members + 2))
    hidden, bias, output = units[:, :-2], units[:, -2], units[:, -1]
    hidden /= np.sqrt(sample.n_members)
    output[:] = 0

    n_rows = len(sample.truth)
    n_steps = min(_MOST_STEPS, _MOST_EPOCHS * -(-n_rows // _BATCH_ROWS))
    momentum, variance = np.zeros((2, *units.shape))
    for step in range(1, n_steps + 1):
        rows = rng.integers(n_rows, size=_BATCH_ROWS)
        inputs = standardise(sample.stack[:, rows], centre, spread).reshape(sample.n_members, -1)
        active = np.tanh(hidden @ inputs + bias[:, None])
        blended = start[rows] + unit * (output @ active).reshape(_BATCH_ROWS, -1)
        slope = unit * likelihood.loss_and_slope(blended, rows)[1].ravel()
        inner = np.outer(output, slope) * (1 - active**2)
        gradient = np.column_stack([inner @ inputs.T, inner.sum(axis=1), active @ slope])

        # AdamW with a cosine schedule. Importing torch for it would take longer than the fit.
        momentum += (gradient - momentum) * 0.1 / (1 - 0.9**step)
        variance += (gradient**2 - variance) * 0.01 / (1 - 0.99**step)
        rate = _LEARNING_RATE * (1 + np.cos(np.pi * step / n_steps)) / 2
        units -= rate * (momentum / (np.sqrt(variance) + 1e-8) + _WEIGHT_DECAY * units)
    return replace(
        linear, centre=centre, spread=spread, hidden=hidden, hidden_bias=bias, output=output * unit
    )
