"""The wheel, and installs into a new environment."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_has_the_commands_and_the_shipped_spaces(wheel, tmp_path):
    """Quick, because the new environment borrows this one's dependencies but not its checkout."""
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel, cwd=tmp_path
    )
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert "--budget" in run(python, "-m", "platform.search", "--help", cwd=tmp_path)
    assert "blend" in run(python.with_name("unshaken"), "--help", cwd=tmp_path)
    code = "from platform.spec_files import find_spec; print(find_spec('g2net'))"
    assert Path(run(python, "-c", code, cwd=tmp_path).strip()).is_relative_to(packages.resolve())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_searches_and_then_predicts_without_ray(source, wheel, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env" / "bin" / "python"
    wanted = wheel if source == "wheel" else f"git+{ROOT.resolve().as_uri()}"
    run(python, "-m", "pip", "install", "--quiet", wanted, cwd=tmp_path)
    command = python.with_name("unshaken")
    run(command, "simulate", "data", "--train", "300", "--test", "100", cwd=tmp_path)
    smaller = ("--data", "data", "--trials", "2")
    run(python, "-m", "platform.search", "search_spaces/g2net.yaml", *smaller, cwd=tmp_path)
    out = tmp_path / "runs" / "g2net"
    assert json.loads((out / "summary.json").read_text())["trials"]["complete"] == 2

    heavy = ("ray", "optuna", "mlflow", "mlflow-skinny", "mlflow-tracing")
    run(python, "-m", "pip", "uninstall", "--yes", *heavy, cwd=tmp_path)
    shutil.copytree(out / "model", tmp_path / "copy")
    run(command, "predict", "copy", "data/test", "-o", "new.csv", cwd=tmp_path)
    files = (tmp_path / "new.csv", out / "submission.csv")
    new, submitted = (pd.read_csv(file, index_col="id").sort_index() for file in files)
    pd.testing.assert_frame_equal(new, submitted, atol=1e-4)
    shutil.rmtree(tmp_path / "env")  # It takes several gigabytes.
