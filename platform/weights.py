"""Holding the weights in a workspace under a cap. Predictions are always kept."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from filelock import Timeout

from ensembling.storage import write_text
from platform.records import TrialRecord, ranked
from platform.workspace import Workspace
from trainables.units import WEIGHTS, Unit, predicting_units

_SHARE_AFTER_TRIMMING = 0.9


def needed_keys(workspace: Workspace, record: TrialRecord) -> list[str]:
    """Of the units whose weights predict for the trial."""
    chains = (predicting_units(workspace.units, chain) for chain in record.final_chains())
    return [unit.key for chain in chains for unit in chain]


def has_weights(workspace: Workspace, record: TrialRecord) -> bool:
    return all(Unit(workspace.units, k).weights.exists() for k in needed_keys(workspace, record))


def keep_for_good(workspace: Workspace, keys: Iterable[str]) -> None:
    write_text(workspace.kept_file, json.dumps(sorted({*_kept(workspace), *keys})))


def _kept(workspace: Workspace) -> set[str]:
    """In a folder from before the cap, any unit may be a member of some blend."""
    if workspace.kept_file.exists():
        return set(json.loads(workspace.kept_file.read_bytes()))
    return {folder.name for folder in workspace.units.glob("[!.]*")}


class WeightCap:
    def __init__(self, workspace: Workspace, cap: int, sign: int) -> None:
        self._workspace, self._cap, self._sign = workspace, cap, sign
        files = workspace.units.glob(f"[!.]*/{WEIGHTS}")
        self._sizes = {file.parent.name: file.stat().st_size for file in files}
        self._total = sum(self._sizes.values())
        self._known_needs: dict[tuple[int, int, bool], list[str]] = {}
        if not workspace.kept_file.exists():
            keep_for_good(workspace, ())

    def count(self, keys: Iterable[str]) -> None:
        for key in set(keys).difference(self._sizes):
            with suppress(FileNotFoundError):
                self._sizes[key] = Unit(self._workspace.units, key).weights.stat().st_size
                self._total += self._sizes[key]

    def trim(self, records: Sequence[TrialRecord]) -> None:
        """It gives way to a blend that is choosing its members."""
        if self._total <= self._cap:
            return
        with suppress(Timeout), self._workspace.weights_lock.acquire(timeout=0):
            for key in self._least_useful_first(records):
                if self._total <= _SHARE_AFTER_TRIMMING * self._cap:
                    break
                Unit(self._workspace.units, key).weights.unlink(missing_ok=True)
                self._total -= self._sizes.pop(key)

    def _needed(self, record: TrialRecord) -> list[str]:
        stage = record.number, len(record.folds), bool(record.refit)
        if stage not in self._known_needs:
            self._known_needs[stage] = needed_keys(self._workspace, record)
        return self._known_needs[stage]

    def _least_useful_first(self, records: Sequence[TrialRecord]) -> list[str]:
        """A unit that several trials share is as useful as it is to the best of them."""
        spared = _kept(self._workspace)
        by_space = defaultdict(list)
        for record in ranked(records, self._sign):
            by_space[record.space].append(record)
        has_students = any(record.teachers for record in records)
        for record in records:
            if record.may_go_on(by_space) or (record.is_default and has_students):
                spared.update(_all_keys(record))
            elif record.is_chosen:  # The user asked for it by name, to blend it.
                spared.update(self._needed(record))
        # A blend gains from variety, so every space's second best comes before any third best.
        places = [(at, one) for ranks in by_space.values() for at, one in enumerate(ranks)]
        members = [record for _, record in sorted(places, key=lambda place: place[0])]
        for best in members[: len(by_space)]:
            spared.update(self._needed(best))
        most_useful_first = dict.fromkeys(
            [
                *(key for record in members for key in self._needed(record)),
                *(key for record in [*members, *reversed(records)] for key in _all_keys(record)),
            ]
        )
        if any(record.state == "unfinished" for record in records):
            # A unit that no record names may be an early stage of a fold in progress.
            spared.update(self._sizes.keys() - most_useful_first.keys())
        order = {**most_useful_first, **self._sizes}
        return [key for key in reversed(order) if key in self._sizes and key not in spared]


def _all_keys(record: TrialRecord) -> Iterator[str]:
    yield from record.refit or ()
    for fold in record.folds:
        yield from fold.units
