"""The import directions, and `platform/` beside the standard module of that name."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RAY_WRAPPERS = {"tune_actor.py", "train_team.py", "depot_actor.py"}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name != "platform")
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def python(code, cwd):
    return subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("ensembling", {"platform", "trainables", "unshaken", "ray", "optuna"}),
        ("trainables", {"platform", "unshaken", "ray", "optuna", "mlflow"}),
    ],
)
def test_imports_point_one_way(package, forbidden):
    files = list((ROOT / package).rglob("*.py"))
    assert files
    for file in files:
        allowed = {"ray"} if file.name in RAY_WRAPPERS else set()
        assert not {name.split(".")[0] for name in imports(file)} & (forbidden - allowed), file


@pytest.mark.parametrize("inside", [True, False])
def test_the_standard_platform_module_stays_itself_and_gains_ours(inside, tmp_path):
    code = """
import pickle, platform, sysconfig
from platform.records import FoldRecord
record = FoldRecord(score=1, units=[], seconds=1)
print(platform.__file__.startswith(sysconfig.get_path("stdlib")))
print(pickle.loads(pickle.dumps(record)) == record)
"""
    assert not (ROOT / "platform" / "__init__.py").exists()
    assert python(code, ROOT if inside else tmp_path).split() == ["True", "True"]


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("unshaken", "typing numpy"),
        ("platform.cli", "numpy pandas torch ray mlflow optuna"),
        ("platform.blending, platform.export", "torch ray optuna"),
        ("trainables.saved_model", "ray mlflow optuna"),
    ],
)
def test_light_modules_stay_light(module, heavy, tmp_path):
    code = f"""
import importlib, sys
for name in {heavy.split()} + ["unshaken"]:
    sys.modules.pop(name, None)
import {module}
print(*[name for name in {heavy.split()} if name in sys.modules])
"""
    assert python(code, tmp_path).strip() == ""
