"""The verbs with URLs for their folders: each is swapped for a local copy round the plain verb."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from inspect import signature
from pathlib import Path
from typing import Any

from ensembling.errors import InputError
from platform.s3.urls import errors_by_url, is_url

Arguments = dict[str, Any]


def taking_urls[**P, T](verb: Callable[P, T]) -> Callable[P, T]:
    swap = SWAPS[verb.__name__]

    @functools.wraps(verb)
    def on_copies(*positional: P.args, **named: P.kwargs) -> T:
        call = signature(verb).bind(*positional, **named)
        call.apply_defaults()
        with errors_by_url(), swap(call.arguments):
            return verb(*call.args, **call.kwargs)

    return on_copies


@contextmanager
def _search(given: Arguments) -> Iterator[None]:
    root = given["data"] or _data_root(given)
    is_remote = is_url(root)
    with _writing(given, "search", may_be_new=True):
        if is_remote:
            given["data"] = _fetched(root)
        yield


@contextmanager
def _blend(given: Arguments) -> Iterator[None]:
    for name in ("oof", "test", "target", "sample_submission"):
        given[name] = _fetched(given[name])
    others = given["with_searches"]
    others = [others] if isinstance(others, str | Path) else others or ()
    given["with_searches"] = [_viewed(other) for other in others]
    with _writing(given, "blend", may_be_new=bool(given["target"])):
        yield


def _log_member(given: Arguments) -> AbstractContextManager[None]:
    return _writing(given, "log_member")


def _load(given: Arguments) -> AbstractContextManager[None]:
    given["folder"] = _model(given["folder"])
    return nullcontext()


def _predict(given: Arguments) -> AbstractContextManager[None]:
    if is_url(given["out"]):
        raise InputError(f"-o {given['out']}: predictions are written to a local file.")
    given["model"], inputs = _model(given["model"]), given["inputs"]
    names = inputs if isinstance(inputs, list | tuple) else [inputs]
    if any(map(is_url, names)):
        from trainables.data.arrays import is_array

        is_table = str(names[0]).lower().endswith((".csv", ".tsv", ".txt"))
        given["inputs"] = copy = _fetched(names[0], is_table and not given["files"])
        if len(names) > 1 or not (is_table or copy.is_dir() or is_array(copy)):
            raise InputError("From S3, predict one prefix, table or array at a time.")
    given["files"] = _fetched(given["files"])
    return nullcontext()


SWAPS: dict[str, Callable[[Arguments], AbstractContextManager[None]]] = {
    "search": _search,
    "plan": _search,
    "blend": _blend,
    "log_member": _log_member,
    "load": _load,
    "predict": _predict,
}


@contextmanager
def _writing(given: Arguments, verb: str, may_be_new: bool = False) -> Iterator[None]:
    if not is_url(given.get("out")):
        yield
        return
    from platform.s3.working_copy import working_copy

    with working_copy(given["out"], verb, may_be_new) as given["out"]:
        yield


def _data_root(given: Arguments) -> object:
    from platform.spec_files import find_spec, read_tree, with_overrides

    spec, given["set"] = given["spec"], list(given["set"])
    tree = dict(spec) if isinstance(spec, Mapping) else read_tree(find_spec(spec))
    data = with_overrides(tree, given["set"]).get("data")
    return data.get("root") if isinstance(data, Mapping) else None


def _fetched(location: object, with_neighbours: bool = False) -> Any:
    if not is_url(location):
        return location
    from platform.s3.mirror import fetched

    return fetched(location, with_neighbours)


def _viewed(location: object) -> object:
    if not is_url(location):
        return location
    from platform.s3.working_copy import view

    return view(location)


def _model(location: object) -> object:
    if not is_url(location):
        return location
    from platform.s3.bucket import Prefix
    from platform.s3.mirror import mirror
    from trainables.saved_members import MEMBERS

    out = Prefix(location)
    for prefix in (out / "model", out):
        if prefix.find(MEMBERS):
            return mirror(prefix, prefix.objects())
    raise InputError(f"{out.url} is not the model folder of a search: it has no {MEMBERS}.")
