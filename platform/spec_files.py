"""Finding and reading a spec's YAML, with what it extends and the `--set` overrides."""

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from ensembling.errors import InputError, suggest
from platform.trees import Tree, with_value

SHIPPED = Path(__file__).resolve().parent.parent / "search_spaces"
DIMENSION_KEYS = {"range", "choices"}

_MOST_BYTES = 2**20
_MOST_DEPTH = 20
_MOST_VALUES = 100_000


def find_spec(name: str | Path, folder: Path = Path()) -> Path:
    """A file, or else a shipped space: `g2net` and `search_spaces/g2net.yaml` work anywhere."""
    if (path := folder / Path(name).expanduser()).is_file():
        return path
    shipped = {
        f.relative_to(SHIPPED).with_suffix("").as_posix(): f for f in SHIPPED.rglob("*.yaml")
    }
    short = Path(name).as_posix().removeprefix("search_spaces/").removesuffix(".yaml")
    if short in shipped:
        return shipped[short]
    nearby = [str(Path(name).with_name(file.name)) for file in path.parent.glob("*.y*ml")]
    hint = suggest(name, [*sorted(shipped), *nearby])
    raise InputError(f"{name} is neither a file nor a shipped space. {hint}")


def read_tree(path: Path, extended_by: tuple[Path, ...] = ()) -> Tree:
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over 1 MB, so it is not a spec.")
    tree = _parse(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise InputError(f"{path} should be a mapping with `metric` and `families`.")
    if "extends" not in tree:
        return tree
    base = find_spec(str(tree.pop("extends")), path.parent)
    return merged(read_tree(base, (*extended_by, path.resolve())), tree)


def with_overrides(tree: Tree, overrides: Iterable[str]) -> Tree:
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {override}: write KEY=VALUE, as in --set folds=3.")
        tree = with_value(tree, key.strip(), _parse(text, f"--set {key}"))
    return tree


def merged(base: Tree, changes: Tree) -> Tree:
    tree = dict(base)
    for key, value in changes.items():
        old = base.get(key)
        both_sections = all(
            isinstance(v, dict) and not DIMENSION_KEYS & set(v) for v in (old, value)
        )
        tree[key] = merged(base[key], value) if both_sections else value
    return tree


class _Loader(yaml.SafeLoader):
    """YAML keeps the last of two equal keys, which would drop a setting unnoticed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        _check_size(text, origin)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{origin}, line {line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}.") from None


def _check_size(text: bytes | str, origin: str) -> None:
    """Counts on the parser's events, since a few lines of aliases can stand for billions."""
    values = 0
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            sizes[event.anchor] = _MOST_VALUES  # An alias to an open collection has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > _MOST_DEPTH or values > _MOST_VALUES:
            raise InputError(
                f"{origin} is nested more than {_MOST_DEPTH} deep, "
                f"or has more than {_MOST_VALUES:,} values."
            )
