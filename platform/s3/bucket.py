"""The objects under a prefix of a bucket, with S3's errors in plain words."""

import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, BinaryIO

import boto3
from botocore import exceptions
from botocore.config import Config

from ensembling.errors import InputError
from trainables.cache import cache_folder
from trainables.digests import digest

_THREADS = 32
_BATCH = 1000
"""The most keys that one request deletes."""
_BYTES_IN_ONE_REQUEST = 2**23
_REFUSALS = (exceptions.NoCredentialsError, exceptions.PartialCredentialsError)


class LostRaceError(OSError):
    """A conditional write found that another had written first."""


@dataclass(frozen=True, slots=True)
class Stored:
    size: int
    etag: str
    second: int

    @property
    def mtime_ns(self) -> int:
        """For its copy. S3 counts whole seconds, so the fraction tells versions within one."""
        return self.second * 10**9 + zlib.crc32(self.etag.encode()) % 10**6 * 1000


@dataclass(frozen=True)
class Reply:
    body: bytes | None
    """None if there is no such object."""
    etag: str | None
    now: float
    """By the store's clock, which all machines share."""


class Prefix:
    def __init__(self, url: str, client: Any = None) -> None:
        self.url = url.rstrip("/")
        self.bucket, _, path = url.removeprefix("s3://").rstrip("/").partition("/")
        if not re.fullmatch(r"[\w.-]+", self.bucket):
            raise InputError(f"{url} names no bucket. Write it as s3://bucket/prefix.")
        self._start = f"{path}/" if path else ""
        config = Config(
            max_pool_connections=2 * _THREADS,
            connect_timeout=10,
            read_timeout=30,
            retries={"mode": "standard"},
        )
        with self._explained():
            self._client = client or boto3.Session().client("s3", config=config)

    def __truediv__(self, name: str) -> Prefix:
        return Prefix(f"{self.url}/{name}", self._client)

    def split(self) -> tuple[Prefix, str]:
        """The prefix above, and the last name."""
        above, _, name = self.url.rpartition("/")
        return Prefix(above, self._client), name

    def in_cache(self, role: str) -> Path:
        return cache_folder() / "s3" / role / f"{self.bucket}-{digest(self.url)[:12]}"

    def objects(self, starting: str = "") -> dict[str, Stored]:
        """By name. Keys that no file could have, such as folders' markers or `..`, are left out."""
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=self._start + starting
        )
        with self._explained():
            found = {
                name: _stored(one)
                for page in pages
                for one in page.get("Contents", ())
                if _is_a_path(name := one["Key"].removeprefix(self._start))
            }
        folders = {name[: slash.start()] for name in found for slash in re.finditer("/", name)}
        return {name: stored for name, stored in found.items() if name not in folders}

    def find(self, name: str) -> Stored | None:
        first = self._first(name)
        return _stored(first[0]) if first and first[0]["Key"] == self._start + name else None

    def is_empty(self) -> bool:
        return all(one["Key"] == self._start for one in self._first(""))

    def is_an_object(self) -> bool:
        if not self._start or not self.is_empty():
            return False
        above, name = self.split()
        return above.find(name) is not None

    def read(self, name: str) -> Reply:
        with self._explained():
            try:
                reply = self._client.get_object(**self._at(name))
                body = reply["Body"].read()
            except self._client.exceptions.NoSuchKey as error:
                reply, body = error.response, None
        now = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
        return Reply(body, reply.get("ETag"), now.timestamp())

    def replace(self, name: str, body: bytes, etag: str | None) -> None:
        """Only if it still has that `etag`, or with None, is still absent."""
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        with self._explained():
            self._client.put_object(**self._at(name), Body=body, **condition)

    def download(self, name: str, size: int, file: BinaryIO) -> None:
        with self._explained():
            if size > _BYTES_IN_ONE_REQUEST:
                self._client.download_fileobj(**self._at(name), Fileobj=file)
            else:
                shutil.copyfileobj(self._client.get_object(**self._at(name))["Body"], file)

    def upload(self, name: str, size: int, file: BinaryIO) -> str:
        """Returns the new object's ETag."""
        with self._explained():
            if size <= _BYTES_IN_ONE_REQUEST:
                return str(self._client.put_object(**self._at(name), Body=file.read())["ETag"])
            self._client.upload_fileobj(**self._at(name), Fileobj=file)
            return str(self._client.head_object(**self._at(name))["ETag"])

    def delete(self, names: Sequence[str]) -> None:
        for batch in _batches(names):
            keys = {"Objects": [{"Key": self._start + name} for name in batch]}
            with self._explained():
                failed = self._client.delete_objects(Bucket=self.bucket, Delete=keys).get("Errors")
                if failed:
                    raise exceptions.ClientError({"Error": failed[0]}, "DeleteObjects")

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self._start + name}

    def _first(self, starting: str) -> list[dict[str, Any]]:
        with self._explained():
            page = self._client.list_objects_v2(
                Bucket=self.bucket, Prefix=self._start + starting, MaxKeys=2
            )
        return list(page.get("Contents", ()))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _REFUSALS:
            raise InputError(
                f"There are no AWS credentials for {self.url}. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role."
            ) from None
        except exceptions.ClientError as error:
            code = error.response["Error"].get("Code")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if code == "NoSuchBucket":
                raise InputError(f"There is no bucket {self.bucket!r}, for {self.url}.") from None
            if status == 403 or code in ("AccessDenied", "ExpiredToken"):
                raise InputError(
                    f"These AWS credentials may not do {error.operation_name} on {self.url} "
                    f"({code}). Check them, and the bucket's policy."
                ) from None
            kind = {404: FileNotFoundError, 409: LostRaceError, 412: LostRaceError}
            raise kind.get(status, OSError)(f"{self.url}: {error}") from error
        except exceptions.BotoCoreError as error:
            raise OSError(f"Cannot reach {self.url}: {error}") from error


def each_at_once[T](work: Callable[[str], T], names: Sequence[str]) -> Iterator[T]:
    """In order. After an error or Ctrl-C, what has not begun is dropped."""
    if len(names) == 1:  # As for a UI's tags at exit, when no pool can start.
        yield work(names[0])
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        for batch in _batches(names):
            yield from pool.map(work, batch)


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[at : at + _BATCH] for at in range(0, len(names), _BATCH))


def _stored(listed: dict[str, Any]) -> Stored:
    return Stored(listed["Size"], listed["ETag"], int(listed["LastModified"].timestamp()))


def _is_a_path(name: str) -> bool:
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
