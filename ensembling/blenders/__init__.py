"""The blenders by name, simplest first. A new one is a `Blender` and an entry here."""

from collections.abc import Mapping

from ensembling.blenders import cma_es, greedy, mean, mimic, neural, polynomial, simplex, stackers
from ensembling.blenders.base import Blender

BLENDERS: Mapping[str, Blender] = {
    "mean": Blender(mean.fit_mean, shortlist=None, averages=True),
    "greedy": Blender(greedy.fit_greedy, shortlist=None, averages=True),
    "weights": Blender(stackers.fit_weights, prefers="logits"),
    "bagged_greedy": Blender(greedy.fit_bagged_greedy, shortlist=None, averages=True),
    "scipy": Blender(simplex.fit_nelder_mead),
    "cma_es": Blender(cma_es.fit_cma_es, prefers="logits"),
    "mimic": Blender(mimic.fit_mimic, prefers="logits"),
    "linear": Blender(stackers.fit_linear, prefers="logits"),
    "polynomial": Blender(polynomial.fit_polynomial, max_members=10),
    "neural": Blender(neural.fit_neural, prefers="logits"),
}

__all__ = ["BLENDERS", "Blender"]
