"""Telling URLs from paths, and naming a local copy by the URL that it stands for."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard

from ensembling.errors import InputError

_URLS: dict[str, str] = {}


def is_url(location: object) -> TypeGuard[str]:
    """Whether it is on S3. Any other scheme is refused, or it would become a local folder."""
    if isinstance(location, Path) and location.parts[:1] == ("s3:",):
        raise InputError(f"A Path cannot hold a URL ({location}). Pass it as a string.")
    found = re.match(r"(\w[\w+.-]+)://", location) if isinstance(location, str) else None
    if found and found[1] != "s3":
        raise InputError(
            f"{location}: only folders and s3:// can be used. Mount or copy it, or set "
            "AWS_ENDPOINT_URL if the store speaks S3."
        )
    return bool(found)


def stands_for(folder: Path, url: str) -> Path:
    _URLS[str(folder)] = url
    return folder


def shown(text: object) -> str:
    """With URLs in the place of their local copies."""
    text = str(text)
    for folder, url in _URLS.items():
        text = text.replace(folder, url)
    return text


@contextmanager
def errors_by_url() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (shown(error),)
        raise
