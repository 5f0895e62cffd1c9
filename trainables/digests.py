"""Short, stable digests: the keys under which work is stored."""

import hashlib
import json
from functools import cache
from pathlib import Path


def digest(*parts: object) -> str:
    """The same for equal JSON values, in any process and with keys in any order."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def seed_from(*parts: object) -> int:
    return int(digest(*parts)[:7], 16)


@cache
def code_version() -> str:
    """Changes with any source file that could change what a worker computes."""
    folders = ("trainables", "ensembling/boxes", "ensembling/metrics")
    files = sorted(
        file for one in folders for file in (Path(__file__).parents[1] / one).rglob("*.py")
    )
    return digest([file.read_text(encoding="utf-8") for file in files])
