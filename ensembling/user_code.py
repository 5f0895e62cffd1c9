"""A user's function with its source, so that it can travel to workers and into a saved model."""

import hashlib
import importlib
import inspect
import sys
import tempfile
import traceback
from annotationlib import Format
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ensembling.errors import InputError, suggest

_loaded: dict[str, Callable[..., Any]] = {}
_copies: list[tempfile.TemporaryDirectory[str]] = []


def is_reference(name: str) -> bool:
    return ":" in name


class Code(BaseModel):
    module: str
    function: str
    files: dict[str, str]
    """The module and what it imports from its own folder. Empty for an installed package."""
    installed: str = ""
    """A digest of an installed module's source."""

    @property
    def version(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]

    @property
    def name(self) -> str:
        return f"{self.module}:{self.function}@{self.version}"

    @classmethod
    def read(cls, reference: str, folder: Path) -> Code:
        """From `file.py:function` or `package.module:function`, looked for in `folder` first."""
        module, _, function = reference.rpartition(":")
        if module.endswith(".py"):
            if not (file := (folder / Path(module).expanduser()).resolve()).is_file():
                hint = suggest(file.name, [other.name for other in file.parent.glob("*.py")])
                raise InputError(f"{file} does not exist. {hint}")
            folder, module = file.parent, file.stem
        found, local = _import(module, function, folder.resolve())
        files = {name: (folder / name).read_text(encoding="utf-8") for name in sorted(local)}
        source = b"" if files else Path(sys.modules[module].__file__ or "").read_bytes()
        installed = hashlib.sha256(source).hexdigest() if source else ""
        code = cls(module=module, function=function, files=files, installed=installed)
        _loaded[code.version] = found
        return code

    def load(self) -> Callable[..., Any]:
        if self.version not in _loaded:
            _copies.append(tempfile.TemporaryDirectory())  # Kept, so that tracebacks show lines.
            folder = Path(_copies[-1].name).resolve()
            for name, text in self.files.items():
                if not (file := (folder / name).resolve()).is_relative_to(folder):
                    raise InputError(f"The saved code has a file outside its folder: {name}")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text, encoding="utf-8")
            _loaded[self.version] = _import(self.module, self.function, folder)[0]
        return _loaded[self.version]


def _import(module: str, function: str, folder: Path) -> tuple[Callable[..., Any], list[str]]:
    """The function, and the files in `folder` that it took.

    Those leave `sys.modules` again, as another version may come under the same names.
    """
    top = module.partition(".")[0]
    is_local = (folder / f"{top}.py").is_file() or (folder / top).is_dir()
    hidden = {n: sys.modules.pop(n) for n in [*sys.modules] if is_local and n.split(".")[0] == top}
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # Python would miss an edit made within the same second.
    importlib.invalidate_caches()
    local: list[str] = []
    try:
        names = vars(importlib.import_module(module))
    except Exception as error:
        raise InputError(f"{module} cannot be imported: {describe(error, folder)}") from error
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_bytecode
        for name in set(sys.modules) - before:
            stem = name.replace(".", "/")
            file = getattr(sys.modules[name], "__file__", None)
            own = [
                path for path in (f"{stem}.py", f"{stem}/__init__.py") if str(folder / path) == file
            ]
            if own or (is_local and name.split(".")[0] == top):
                local += own
                del sys.modules[name]
        sys.modules.update(hidden)
    if not callable(names.get(function)):
        known = [name for name, value in names.items() if callable(value) and name[0] != "_"]
        raise InputError(f"{module} has no function {function!r}. {suggest(function, known)}")
    return names[function], local


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def describe(error: Exception, folder: Path | None = None) -> str:
    """An error in a user's code, with the deepest line of theirs."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    theirs = [f for f in frames if "site-packages" not in f.filename and f.filename[0] != "<"]
    theirs = [f for f in theirs if folder is None or Path(f.filename).is_relative_to(folder)]
    where = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{where}"
