"""Hyperparameter and ensemble search on Ray: `unshaken.search(spec)`, `unshaken.blend(out)`.

Every interpreter imports this file at start-up, through `unshaken.pth`, so it loads nothing heavy.
"""

import importlib
import os

import platform

__version__ = "0.1.0"

# The driver lives in a folder named like a standard module. That module stays itself, and
# gains the folder's files as submodules. See docs/architecture.md.
vars(platform)["__path__"] = [os.path.join(os.path.dirname(os.path.abspath(__file__)), "platform")]

TYPE_CHECKING = False  # Importing `typing` for this would slow every interpreter's start.
if TYPE_CHECKING:
    from ensembling.errors import InputError as InputError

_HOMES = {
    "InputError": "ensembling.errors",
    "blend": "platform.blending",
    "init": "platform.initialising",
    "load": "trainables.saved_model",
    "log_member": "platform.own_members",
    "metric": "ensembling.metrics.own",
    "plan": "platform.searching",
    "predict": "trainables.saved_model",
    "search": "platform.searching",
    "status": "platform.status",
    "ui": "platform.ui",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'unshaken' has no attribute {name!r}")
    found = getattr(importlib.import_module(_HOMES[name]), name)
    from platform.s3.verbs import SWAPS, taking_urls

    if name in SWAPS:
        found = globals()[name] = taking_urls(found)
        found.__module__ = __name__  # Where pickle looks for it.
    return found
