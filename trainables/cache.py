"""Where this machine keeps its copies of what lives elsewhere."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("UNSHAKEN_CACHE") or "~/.cache/unshaken").expanduser().resolve()
