"""An output folder on S3, worked on as a local copy that is sent as it changes."""

import _thread
import re
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ensembling.errors import InputError
from ensembling.storage import write_text
from platform.s3 import lease
from platform.s3.bucket import LostRaceError, Prefix
from platform.s3.lease import LEASE, Lease, TakenError, read_terms
from platform.s3.ledger import Ledger
from platform.s3.mirror import mirror
from platform.s3.syncing import MANIFEST, Sync, resumable
from platform.s3.urls import stands_for
from platform.workspace import Workspace

SECONDS_A_PUSH = 5.0
SECONDS_A_FULL_PUSH = 60.0

_RECORDS = rf"{MANIFEST}|summary\.json|data/problem\.json|trials/"
_FOR_TRAINING = r"data/inputs\.npy|pretrained/|units/\.checkpoints/"
_FOR_PREDICTING = r"model/|units/.*\.safetensors"


@contextmanager
def working_copy(url: str, verb: str, may_be_new: bool = False) -> Iterator[Path]:
    """The commands of one machine share it, as they would a folder. Others are refused."""
    prefix = Prefix(url)
    if not (prefix.find(MANIFEST) or prefix.find(LEASE)):
        if not may_be_new:
            raise _no_search(prefix)
        if not prefix.is_empty():
            raise InputError(
                f"{prefix.url} has other files, which a search could overwrite. "
                "Choose a new or empty prefix with --out."
            )
    with ExitStack() as stack:
        yield _Copy(prefix, verb).open(stack)


def view(url: str) -> Path:
    """A search's trials and runs as they stand now, without its lease. Nothing is sent back."""
    prefix = Prefix(url)
    if not prefix.find(MANIFEST):
        raise _no_search(prefix)
    return mirror(prefix, resumable(prefix.objects()), _needed_by("ui"), "views")


def records(url: str) -> tuple[Path, bool, int]:
    """A copy of only what `status` reads; whether a search is running; and the bytes stored."""
    prefix = Prefix(url)
    is_live = any(one.verb == "search" for one in read_terms(prefix)[0].holders.values())
    if not (is_live or prefix.find(MANIFEST)):
        raise _no_search(prefix)
    objects = prefix.objects()
    folder = mirror(prefix, objects, lambda name: bool(re.match(_RECORDS, name)), "views")
    return folder, is_live, sum(stored.size for stored in objects.values())


def _no_search(prefix: Prefix) -> InputError:
    return InputError(f"{prefix.url} is not the output folder of a search: it has no {MANIFEST}.")


def _needed_by(verb: str) -> Callable[[str], bool]:
    if verb == "search":
        return lambda name: True
    spare = re.compile(_FOR_TRAINING if verb == "blend" else f"{_FOR_TRAINING}|{_FOR_PREDICTING}")
    return lambda name: not spare.match(name)


class _Copy:
    def __init__(self, prefix: Prefix, verb: str) -> None:
        self._prefix, self._verb, self._home = prefix, verb, prefix.in_cache("out")
        self._folder = self._home / "files"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self._home / "lock")
        with self._lock:
            if not (name := self._home / "name").exists():
                write_text(name, uuid.uuid4().hex)
            self._ledger = Ledger(self._home / "ledger.db")
        # With the host's name, since a disk that was cloned has the same file.
        self._writer = f"{name.read_text()}@{socket.gethostname()}"
        self._lease = Lease(prefix, self._writer, verb)
        self._sync = Sync(prefix, self._folder, self._ledger, self._lease)
        self._may_interrupt = threading.current_thread() is threading.main_thread()
        self._failing: set[Callable[[], None]] = set()
        self._lost = threading.Lock()
        self._pushed_all = time.monotonic()

    def open(self, stack: ExitStack) -> Path:
        stack.enter_context(closing(self._ledger))
        # On disk, so that a kill midway cannot pass a stale copy off as the last writer's.
        behind = self._home / "behind"
        with self._lock:
            self._take_lease(behind)
            stack.callback(self._release)
            stack.enter_context(self._repeating(self._lease.renew, lease.SECONDS / 6))
            self._ledger.refresh()
            objects = self._prefix.objects()
            if behind.exists():
                self._sync.discard_stale(objects)
                behind.unlink()
            self._sync.pull(objects, _needed_by(self._verb))
        if self._verb == "search":  # It is a search's folder, even with no manifest yet.
            Path(Workspace(self._folder).lock.lock_file).touch()
        stack.callback(self._push_the_rest)
        stack.enter_context(self._repeating(self._push_some, SECONDS_A_PUSH))
        return stands_for(self._folder, self._prefix.url)

    def _take_lease(self, behind: Path) -> None:
        while True:
            terms, reply = read_terms(self._prefix)
            if terms.writer != self._writer:
                behind.touch()
            with suppress(LostRaceError):
                return self._lease.take(terms, reply)

    def _release(self) -> None:
        with suppress(OSError, InputError):  # It runs out by itself.
            self._lease.renew(holding=False)

    def _push(self, everything: bool) -> None:
        with self._lock:
            self._ledger.refresh()
            self._sync.push(everything)

    def _push_some(self) -> None:
        everything = time.monotonic() > self._pushed_all + SECONDS_A_FULL_PUSH
        self._push(everything)
        if everything:
            self._pushed_all = time.monotonic()

    def _push_the_rest(self) -> None:
        try:
            self._lease.renew()
            self._push(everything=True)
        except TakenError as error:
            raise OSError(f"{error} This machine's results are in {self._folder}.") from error
        except (OSError, InputError) as error:
            raise OSError(
                f"{error}\nThe latest results are only in {self._folder}. "
                "The same command on this machine sends them."
            ) from error

    @contextmanager
    def _repeating(self, work: Callable[[], None], seconds: float) -> Iterator[None]:
        stopped = threading.Event()

        def repeat() -> None:
            while not stopped.wait(seconds) and not self._lost.locked():
                self._attempt(work)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
            self._failing.discard(work)
        except TakenError as error:
            if self._lost.acquire(blocking=False):
                print(error, file=sys.stderr)
                if self._verb == "search" and self._may_interrupt:
                    _thread.interrupt_main()  # As Ctrl-C would. Nothing more could be saved.
        except Exception as error:
            if not self._failing:
                print(f"{error}\nThe work goes on here, and S3 will catch up.", file=sys.stderr)
            self._failing.add(work)
