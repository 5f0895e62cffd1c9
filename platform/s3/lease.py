"""One machine at a time writes under a prefix: the one that a small object there names."""

import os
import socket
import time
import uuid
from contextlib import suppress

import psutil
from pydantic import BaseModel

from ensembling.errors import InputError
from platform.s3.bucket import LostRaceError, Prefix, Reply

LEASE = ".lease.json"
SECONDS = 90


class TakenError(InputError):
    """Another machine writes there."""


class Holder(BaseModel):
    verb: str
    pid: int
    until: float
    """By the store's clock."""


class Terms(BaseModel):
    writer: str = ""
    """The working copy that wrote last. It stays named when nothing holds the lease."""
    host: str = ""
    holders: dict[str, Holder] = {}
    """The commands that share that copy, such as a search and its UI."""


def read_terms(prefix: Prefix) -> tuple[Terms, Reply]:
    """Without the holders that have run out."""
    reply = prefix.read(LEASE)
    terms = Terms.model_validate_json(reply.body or b"{}")
    terms.holders = {key: one for key, one in terms.holders.items() if one.until > reply.now}
    return terms, reply


class Lease:
    def __init__(self, prefix: Prefix, writer: str, verb: str) -> None:
        self._prefix, self._writer, self._verb = prefix, writer, verb
        self._key = uuid.uuid4().hex
        self._safe_until = 0.0

    def take(self, terms: Terms, reply: Reply) -> None:
        """From these terms. If they have changed since, it raises `LostRaceError`."""
        if terms.writer != self._writer and terms.holders:
            last = max(terms.holders.values(), key=lambda one: (one.verb == "search", one.until))
            what = "Another search" if last.verb == "search" else f"`unshaken {last.verb}`"
            raise TakenError(
                f"{what} is running in {self._prefix.url}, on {terms.host}. If it was killed, "
                f"try again in {last.until - reply.now:.0f} s."
            )
        self._write(terms, reply, holding=True)

    def renew(self, holding: bool = True) -> None:
        """Even after it ran out, so long as no other machine has written since."""
        while True:
            terms, reply = read_terms(self._prefix)
            if terms.writer != self._writer:
                self._safe_until = 0
                why = f"{terms.host} has taken over" if terms.writer else "Something has emptied"
                raise TakenError(f"{why} {self._prefix.url}, so nothing more is sent from here.")
            with suppress(LostRaceError):
                return self._write(terms, reply, holding)

    def check(self) -> None:
        """Before each write. The wall clock, unlike the monotonic one, counts a suspension."""
        if time.time() > self._safe_until:
            self.renew()

    def _write(self, terms: Terms, reply: Reply, holding: bool) -> None:
        began = time.time()
        holders = {
            key: one
            for key, one in terms.holders.items()
            if key != self._key and psutil.pid_exists(one.pid)
        }
        if holding:
            holders[self._key] = Holder(verb=self._verb, pid=os.getpid(), until=reply.now + SECONDS)
        new = Terms(writer=self._writer, host=socket.gethostname(), holders=holders)
        self._prefix.replace(LEASE, new.model_dump_json(indent=1).encode(), reply.etag)
        self._safe_until = began + SECONDS / 2 if holding else 0
