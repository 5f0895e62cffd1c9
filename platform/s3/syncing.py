"""Moving an output folder's files, in an order that leaves the bucket resumable at any moment.

A file that names others is read before them and sent after them: a unit's `unit.json` after its
other files, then the manifest, the trials' records, and last MLflow's database.
"""

import os
import re
import shutil
import sqlite3
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path

from platform.mlflow_store import ARTIFACTS, DATABASE
from platform.s3.bucket import Prefix, Stored, each_at_once
from platform.s3.lease import LEASE, Lease
from platform.s3.ledger import Entry, Ledger, stamp_of
from platform.s3.mirror import fetch, files_in, remove

MANIFEST = "workspace.json"

_UNIT = re.compile(r"units/[^./][^/]*")
_LOCAL = re.compile(
    rf"(^|/)\.draft-|^units/\.locks|^\.[^/]*\.lock$|^{DATABASE}-|^{re.escape(LEASE)}$"
)
_NEVER_DELETED = re.compile(rf"{MANIFEST}|{DATABASE}|{_UNIT.pattern}/unit\.json")


class Sync:
    """Its caller holds the lease, and this machine's lock on the copy."""

    def __init__(self, prefix: Prefix, folder: Path, ledger: Ledger, lease: Lease) -> None:
        self._prefix, self._folder, self._ledger, self._lease = prefix, folder, ledger, lease
        self._snapshots = folder.with_name("snapshots")

    def discard_stale(self, objects: Mapping[str, Stored]) -> None:
        """After another machine wrote. Of what was never sent, only finished units are kept."""
        entries, stamps = self._ledger.entries, self._stamps()
        same = {
            name
            for name, stamp in stamps.items()
            if name in objects and entries.get(name) == (stamp, objects[name].etag)
        }
        for name in stamps.keys() - same:
            mark = _mark_of(name)
            is_unsent = mark in stamps and mark not in entries and mark not in objects
            if not (is_unsent and MANIFEST in objects):
                remove(self._folder, name)
        for journal in self._folder.glob(f"{DATABASE}-*"):
            journal.unlink()  # SQLite would play it back into the bucket's database.
        self._ledger.forget(entries.keys() - same)

    def pull(self, objects: Mapping[str, Stored], needs: Callable[[str], bool]) -> None:
        """Adds what the copy has never had, and so overwrites nothing."""
        entries, stamps = self._ledger.entries, self._stamps()
        self._ledger.forget(entries.keys() - objects.keys())
        if _is_damaged(missing := entries.keys() - stamps.keys()):
            self._ledger.forget(missing)
        self._ledger.enter(  # What a pull that was killed had fetched need not be sent back.
            (name, Entry(stamps[name], one.etag))
            for name, one in objects.items()
            if name not in entries and stamps.get(name, "").startswith(f"{one.size} {one.mtime_ns}")
        )
        new = {n: o for n, o in objects.items() if n not in entries and n not in stamps}
        whole = resumable(objects)
        lacking = {name: stored for name, stored in new.items() if name in whole and needs(name)}
        self._ledger.enter(
            (name, Entry(stamp_of((self._folder / name).stat()), lacking[name].etag))
            for name in fetch(self._prefix, lacking, self._folder)
        )
        # The parts of a unit whose sending was cut short now count as deleted here.
        self._ledger.enter(
            (name, Entry("", new[name].etag)) for name in new.keys() - whole if _mark_of(name)
        )

    def push(self, everything: bool) -> None:
        """Short of `everything`, it leaves out deletions and MLflow, and opens no unit twice."""
        entries = self._ledger.entries

        def enters(name: str) -> bool:
            return everything or not (name == ARTIFACTS or f"{name}/unit.json" in entries)

        def has_changed(name: str, stamp: str) -> bool:
            return name not in entries or entries[name].stamp != stamp

        snapshots, stamps = {}, {}
        shutil.rmtree(self._snapshots, ignore_errors=True)
        for scan in (
            files_in(self._folder, lambda name: everything and name == DATABASE, lambda _: False),
            files_in(self._folder, _is_sent, start="trials/"),
            files_in(self._folder, lambda name: name == MANIFEST, lambda _: False),
        ):
            for name, status in scan:
                stamps[name] = stamp_of(status)
                if has_changed(name, stamps[name]):
                    snapshots[name] = self._snapshot(name)
        stamps |= self._stamps(lambda name: _turn(name) < 2, lambda n: n != "trials" and enters(n))

        def send(name: str) -> tuple[str, Entry] | None:
            try:
                file = snapshots.get(name, self._folder / name).open("rb")
            except FileNotFoundError:
                return None
            with file:
                self._lease.check()
                etag = self._prefix.upload(name, os.fstat(file.fileno()).st_size, file)
            return name, Entry(stamps[name], etag)

        changed = sorted((name for name in stamps if has_changed(name, stamps[name])), key=_turn)
        for _, names in groupby(changed, _turn):
            self._ledger.enter(filter(None, each_at_once(send, list(names))))
        if everything:
            self._delete([n for n in entries.keys() - stamps if not (self._folder / n).exists()])

    def _delete(self, names: list[str]) -> None:
        if names and not _is_damaged(names):
            self._lease.check()
            self._prefix.delete(names)
            self._ledger.forget(names)

    def _stamps(
        self,
        takes: Callable[[str], bool] = lambda name: True,
        enters: Callable[[str], bool] = lambda name: True,
    ) -> dict[str, str]:
        found = files_in(
            self._folder, lambda n: takes(n) and _is_sent(n), lambda n: enters(n) and _is_sent(n)
        )
        return {name: stamp_of(status) for name, status in found}

    def _snapshot(self, name: str) -> Path:
        file, copy = self._folder / name, self._snapshots / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if name == DATABASE:
            with closing(sqlite3.connect(file)) as live, closing(sqlite3.connect(copy)) as still:
                live.backup(still)
        else:
            with suppress(FileNotFoundError):
                shutil.copyfile(file, copy)
        return copy


def resumable(objects: Mapping[str, Stored]) -> dict[str, Stored]:
    """Without the parts of units that are not whole."""
    return {
        name: stored
        for name, stored in objects.items()
        if _is_sent(name) and (_mark_of(name) or name) in objects
    }


def _is_sent(name: str) -> bool:
    return not _LOCAL.search(name)


def _mark_of(name: str) -> str | None:
    """For a unit's file, the one whose arrival says that the unit is whole."""
    unit = _UNIT.match(name)
    return f"{unit[0]}/unit.json" if unit else None


def _turn(name: str) -> int:
    if name in (MANIFEST, DATABASE):
        return 2 if name == MANIFEST else 4
    if name.startswith("trials/"):
        return 3
    return int(name.endswith("/unit.json") or (name.startswith("model/") and name.endswith("json")))


def _is_damaged(missing: Collection[str]) -> bool:
    """Someone clearing the cache must not clear the bucket with it."""
    return any(map(_NEVER_DELETED.fullmatch, missing))
