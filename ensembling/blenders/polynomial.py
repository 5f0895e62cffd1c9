"""The members and their products in pairs, squares included, weighted by CMA-ES."""

from dataclasses import replace

import numpy as np

from ensembling.blenders.base import Formula, Sample, centre_and_spread, standardise
from ensembling.blenders.cma_es import search_weights


def fit_polynomial(sample: Sample) -> Formula:
    n_members = sample.n_members
    centre, spread = centre_and_spread(sample.stack)
    standard = standardise(sample.stack, centre, spread)
    first, second = np.triu_indices(n_members)
    terms = np.empty((n_members + len(first), *standard.shape[1:]), standard.dtype)
    terms[:n_members] = sample.stack
    sizes = np.empty(len(first))
    for at, product in enumerate(terms[n_members:]):
        np.multiply(standard[first[at]], standard[second[at]], out=product)
        # Together the products start as a small correction to the weighted sum.
        sizes[at] = spread.mean() / (n_members * (product.std() or 1.0))
        product *= sizes[at]
    weights = search_weights(replace(sample, stack=terms), n_members)
    pairs = np.zeros((n_members, n_members))
    pairs[first, second] = weights[n_members:] * sizes
    return Formula(weights[:n_members], centre=centre, spread=spread, pairs=pairs)
