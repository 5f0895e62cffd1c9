"""Writing files so that a crash leaves the old one or the new one, never a part of either."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yields a path at which to write a file or a folder, which then takes `target`'s place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{uuid.uuid4().hex[:8]}-{target.name}")
    retired = draft.with_name(f"{draft.name}.old")
    try:
        yield draft
        for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        if target.is_dir():
            target.rename(retired)  # A rename cannot replace a folder that has files.
        draft.replace(target)
    finally:
        for leftover in (draft, retired):
            if leftover.is_dir():
                shutil.rmtree(leftover)
            leftover.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    with atomically(target) as draft:
        draft.write_text(text, encoding="utf-8")
