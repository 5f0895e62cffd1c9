"""The wheel, installs into a new environment, and the cluster's launch file."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml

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
def test_a_new_environment_runs_the_search_from_another_folder(source, wheel, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env" / "bin" / "python"
    wanted = wheel if source == "wheel" else f"git+{ROOT.resolve().as_uri()}"
    run(python, "-m", "pip", "install", "--quiet", wanted, cwd=tmp_path)
    smaller = ("--set", "data.simulate={train: 300, test: 100}", "--trials", "3")
    run(python, "-m", "platform.search", "search_spaces/g2net.yaml", *smaller, cwd=tmp_path)
    summary = json.loads((tmp_path / "runs" / "g2net" / "summary.json").read_text())
    assert summary["trials"]["complete"] >= 2
    run("rm", "-r", "env", cwd=tmp_path)  # It takes several gigabytes.


def test_the_cluster_file_passes_rays_validation_and_keeps_the_dashboard_private(monkeypatch):
    monkeypatch.setitem(os.environ, "AWS_EC2_METADATA_DISABLED", "true")
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    commands = " ".join(config["head_setup_commands"] + config["head_start_ray_commands"])
    assert "--dashboard-host=127.0.0.1" in commands
    assert "ray-wheels" not in commands
