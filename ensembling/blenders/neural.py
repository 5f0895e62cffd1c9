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


def fit_neural(sample: Sample) -> Formula:
    import torch

    linear, likelihood = fit_linear(sample), Likelihood(sample)
    start = linear.predict(sample.stack)
    centre, spread = centre_and_spread(sample.stack)
    unit = 1.0 if sample.scale == "logits" else float(spread.mean())
    rng = np.random.default_rng(sample.options.seed)
    initial = rng.normal(size=(_N_HIDDEN, sample.n_members)) / np.sqrt(sample.n_members)
    hidden, hidden_bias, output = parameters = [
        torch.tensor(values, requires_grad=True)
        for values in (initial, rng.normal(size=_N_HIDDEN), np.zeros(_N_HIDDEN))
    ]
    n_rows = len(sample.truth)
    n_steps = min(_MOST_STEPS, _MOST_EPOCHS * -(-n_rows // _BATCH_ROWS))
    optimiser = torch.optim.AdamW(parameters, lr=0.01, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, n_steps)
    for _ in range(n_steps):
        rows = rng.integers(n_rows, size=_BATCH_ROWS)
        batch = torch.from_numpy(standardise(sample.stack[:, rows], centre, spread)).double()
        correction = torch.tanh(batch.permute(1, 2, 0) @ hidden.T + hidden_bias) @ output * unit
        _, slope = likelihood.loss_and_slope(start[rows] + correction.detach().numpy(), rows)
        optimiser.zero_grad()
        torch.autograd.backward(correction, torch.from_numpy(slope))
        optimiser.step()
        schedule.step()
    return replace(
        linear,
        centre=centre,
        spread=spread,
        hidden=hidden.detach().numpy(),
        hidden_bias=hidden_bias.detach().numpy(),
        output=output.detach().numpy() * unit,
    )
