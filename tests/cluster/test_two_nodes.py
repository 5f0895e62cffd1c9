"""A real `ray up cluster-local.yaml`, over SSH, on two machines that share no disk."""

import json
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests import samples
from tests.cluster.machines import HOME, ROOT, SYSTEM_PATH, USER, machines, require, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

HEAD, WORKER = "127.0.0.1", "127.0.0.2"
CONFIG, KEY = f"{HOME}/cluster.yaml", f"{HOME}/key"
N_TRIALS, N_FOLDS = 6, 3
NODE_VARIABLES = {
    "RAY_OVERRIDE_RESOURCES": '{"CPU":1}',
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray takes 127.0.0.1, and looks for no route out.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # For the shipped files to switch off.
    "WATCH_LOG": "/tmp/watch.log",
}
# A worker has to be let past that switch, and be told its address. Ray also asks for an address,
# with no destination, to put in place of the head's 127.0.0.1.
RAY_COMMAND = f"""#!{HOME}/.unshaken/venv/bin/python
import sys
from ray._private import ray_constants, services
from ray.scripts.scripts import main

if sys.argv[1] == "start" and "--head" not in sys.argv:
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.node_ip_address_from_perspective = lambda to=None: "{WORKER}" if to else "{HEAD}"
sys.exit(main())
"""
# In place of install.sh, which downloads: the copied source, on this environment's dependencies.
INSTALL = f"""
set -e
cd ~/.unshaken
{shlex.quote(sys.executable)} -m venv --without-pip venv
packages=$(echo venv/lib/*/site-packages)
echo {shlex.quote(sysconfig.get_path("purelib"))} > $packages/borrowed.pth
cp /tmp/sitecustomize.py $packages
venv/bin/python -m pip install -I --no-index --no-deps --no-build-isolation -e source
[ $1 = worker ] || (mkdir -p versions && hostname > versions/python)
[ $(cat versions/python) = head ]
install /tmp/launcher.py venv/bin/ray
printf '#!/bin/sh\\nexec python -m mlflow "$@"\\n' > venv/bin/mlflow && chmod +x venv/bin/mlflow
"""


def accept_logins(node, address, laptop):
    shutil.copy(laptop.home / "key.pub", node.disk)
    shutil.copy(ROOT / "tests" / "watch" / "sitecustomize.py", node.disk)
    (node.disk / "install.sh").write_text(INSTALL)
    (node.disk / "launcher.py").write_text(RAY_COMMAND)
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in NODE_VARIABLES.items()]
    (node.home / ".bashrc").write_text("".join(exports))
    node.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "/tmp/host_key")
    (node.disk / "sshd_config").write_text(
        f"ListenAddress {address}\nHostKey /tmp/host_key\nAuthorizedKeysFile /tmp/key.pub\n"
        "PermitRootLogin yes\nStrictModes no\nPasswordAuthentication no\n"
    )
    node.run(shutil.which("sshd", path=SYSTEM_PATH), "-f", "/tmp/sshd_config")


def write_config(laptop):
    config = yaml.safe_load((ROOT / "cluster-local.yaml").read_text())
    config["provider"] |= {"head_ip": HEAD, "worker_ips": [WORKER]}
    config["auth"] = {"ssh_user": USER, "ssh_private_key": KEY}
    for kind in ("head", "worker"):
        config[f"{kind}_setup_commands"] = [f"bash /tmp/install.sh {kind}"]
    (laptop.home / Path(CONFIG).name).write_text(yaml.safe_dump(config))


def write_task(folder):
    samples.write_table(folder, samples.image)
    settings = samples.quick("plain_cnn", epochs=40, leak={"range": [0.01, 0.3]})
    spec = samples.spec(".", {"plain_cnn": settings}, trials=N_TRIALS, folds=N_FOLDS, race=False)
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))


def trials_in(out):
    return [json.loads(file.read_text()) for file in sorted(out.glob("trials/[0-9]*.json"))]


def nodes_of(trial):
    return [fold["node"] for fold in trial["folds"]]


def status_of(machine, url):
    return machine.run("curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "--retry", "30",
                       "--retry-delay", "1", "--retry-all-errors", url)  # fmt: skip


@pytest.fixture
def cluster(tmp_path):
    require("sshd", "ssh", "rsync", "tmux", "curl", "ss", "pgrep")
    with machines(tmp_path, "laptop", "head", "worker") as (laptop, head, worker):
        laptop.variables |= {"RAY_USAGE_STATS_ENABLED": "0"}
        laptop.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", KEY)
        accept_logins(head, HEAD, laptop)
        accept_logins(worker, WORKER, laptop)
        write_config(laptop)
        yield laptop, head, worker


def test_a_search_uses_both_nodes_and_outlives_the_worker(cluster):
    """The steps of docs/launching.md, in its order."""
    laptop, head, worker = cluster
    out = head.home / "runs" / "tiny"

    def ray(verb, *arguments):
        return laptop.run("ray", verb, CONFIG, *arguments, cwd=ROOT)

    ray("up", "--yes")
    write_task(laptop.home / "data")
    ray("rsync-up", f"{HOME}/data/", "~/data/")
    search = "python -m platform.search ~/data/spec.yaml --out runs/tiny --address auto"
    ray("exec", "--tmux", f"{search} > search.log 2>&1; echo $? > search.status")

    def ended():
        file = head.home / "search.status"
        return file.exists() and file.read_text().strip()

    def midway():
        """Each node has finished a fold, and the worker is in the middle of a trial."""
        assert not ended(), (head.home / "search.log").read_text()
        trials = trials_in(out)
        open_trials = [t for t in trials if nodes_of(t) == [WORKER]]
        return any(HEAD in nodes_of(trial) for trial in trials) and open_trials

    wait_for(lambda: trials_in(out) or ended(), "the first trial", seconds=600)
    # The worker sees none of it, by the head's paths or by those of the real machine.
    private = [f"{HOME}/{name}" for name in ("data", "runs/tiny/trials", "ray_bootstrap_key.pem")]
    private += ["/tmp/ray/cluster-unshaken-local.state"]
    head.run("ls", *private)
    seen = 'for path; do if [ -e "$path" ]; then echo "$path"; fi; done'
    assert worker.run("sh", "-c", seen, "sh", *private, head.disk, laptop.disk) == ""

    (cut_short,) = wait_for(midway, "trials on both nodes", seconds=600)
    before, units_before = trials_in(out), samples.unit_times(out)
    worker.switch_off()
    assert sum(len(trial["folds"]) for trial in before) < N_TRIALS * N_FOLDS

    assert wait_for(ended, "the search", seconds=900) == "0", (head.home / "search.log").read_text()
    after = trials_in(out)
    assert [trial["state"] for trial in after] == ["complete"] * N_TRIALS
    moved = nodes_of(next(trial for trial in after if trial["number"] == cut_short["number"]))
    assert (moved[0], moved[-1]) == (WORKER, HEAD)
    assert units_before.items() <= samples.unit_times(out).items()
    assert f"{N_TRIALS} complete" in ray("exec", "unshaken status runs/tiny")

    # MLflow is the head's server, without being asked for. It and the dashboard need a tunnel.
    assert not (out / "mlflow.db").exists()
    assert len(list(head.home.glob(".unshaken/mlflow/artifacts/*/*"))) == N_TRIALS + 1
    assert "http://127.0.0.1:5000/#/experiments/" in ray("exec", "unshaken ui runs/tiny")
    listening = head.run("ss", "-Hltn", "sport = 5000 or sport = 8265").splitlines()
    assert sorted(line.split()[3] for line in listening) == [f"{HEAD}:5000", f"{HEAD}:8265"]
    for remote, path, status in ((5000, "", "200"), (8265, "api/jobs/", "401")):
        ports = ("--port", remote + 10_000, "--remote-port", remote)
        laptop.start("ray", "dashboard", CONFIG, *ports, log=f"tunnel-{remote}.log", cwd=ROOT)
        assert status_of(laptop, f"http://127.0.0.1:{remote + 10_000}/{path}") == status
    assert "RAY_USAGE_STATS_REPORT_URL=off" in head.run("ps", "-ww", "e", "-C", "gcs_server")

    ray("rsync-down", "~/runs/", f"{HOME}/runs/")
    ray("down", "--yes")
    servers = ("raylet", "gcs_server", "mlflow")
    wait_for(lambda: not any(map(head.processes().__contains__, servers)), "the servers to end")
    for node in (head, worker):
        watched = (node.disk / "watch.log").read_text()
        assert "default_worker.py" in watched
        assert "refused" not in watched

    fetched = laptop.home / "runs" / "tiny"
    submitted = pd.read_csv(fetched / "submission.csv")
    assert submitted.shape == (12, 1 + len(samples.CLASSES))
    laptop.run("unshaken", "blend", "runs/tiny")
    pd.testing.assert_frame_equal(pd.read_csv(fetched / "submission.csv"), submitted)
