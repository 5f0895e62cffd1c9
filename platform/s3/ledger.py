"""What a working copy last sent or fetched, which tells its own changes from the bucket's."""

import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    stamp: str
    """Of the file."""
    etag: str
    """Of the object."""


def stamp_of(status: os.stat_result) -> str:
    """Two records written in one tick of the clock still differ in their inodes."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


class Ledger:
    """It outlives a kill. A lost entry only makes a file travel again."""

    def __init__(self, file: Path) -> None:
        self.entries: dict[str, Entry] = {}
        self._version = None
        self._database = sqlite3.connect(file, check_same_thread=False)
        self._database.execute("CREATE TABLE IF NOT EXISTS files (name PRIMARY KEY, stamp, etag)")

    def refresh(self) -> None:
        """Takes in what other commands on this machine have entered."""
        if (version := self._database.execute("PRAGMA data_version").fetchone()) != self._version:
            rows = self._database.execute("SELECT * FROM files")
            self.entries = {name: Entry(stamp, etag) for name, stamp, etag in rows}
            self._version = version

    def enter(self, entries: Iterable[tuple[str, Entry]]) -> None:
        """Each as it comes, so that an error midway keeps the ones before it."""
        try:
            for name, entry in entries:
                self._database.execute("REPLACE INTO files VALUES (?, ?, ?)", (name, *entry))
                self.entries[name] = entry
        finally:
            self._database.commit()

    def forget(self, names: Iterable[str]) -> None:
        with self._database:
            for name in list(names):
                self._database.execute("DELETE FROM files WHERE name = ?", (name,))
                del self.entries[name]

    def close(self) -> None:
        self._database.close()
