"""Data and results on S3, against moto. A machine is a cache folder of its own."""

import json
import os
import pickle
import shutil
import signal
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager
from email.utils import formatdate
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import boto3
import pandas as pd
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError
from moto import mock_aws

import unshaken
from ensembling.errors import InputError
from ensembling.storage import write_text
from platform import cli, initialising, searching, ui
from platform.s3 import bucket, lease
from platform.s3 import working_copy as copies
from platform.s3.mirror import fetched
from platform.s3.working_copy import working_copy
from platform.spec_files import read_tree
from tests import samples

OUT, DATA = "s3://bucket/runs/one", "s3://bucket/data"


class Store:
    def __init__(self, client):
        self.client = client
        self.client.create_bucket(Bucket="bucket")
        self.calls, self.before_call = [], lambda operation, key: None

    def put(self, key, text="x"):
        self.client.put_object(Bucket="bucket", Key=key, Body=text)

    def put_folder(self, folder):
        for name in names_in(folder):
            self.put(f"data/{name}", (folder / name).read_bytes())

    def get(self, name):
        return self.client.get_object(Bucket="bucket", Key=f"runs/one/{name}")["Body"].read()

    def names(self):
        listed = self.client.list_objects_v2(Bucket="bucket", Prefix="runs/one/")
        return {one["Key"][9:] for one in listed.get("Contents", ())} - {lease.LEASE}

    def moved(self, operation):
        """The keys of such calls since the last time."""
        calls, self.calls = self.calls, []
        return {key for name, key in calls if name == operation and lease.LEASE not in key}

    def expire_lease(self):
        self.put(
            f"runs/one/{lease.LEASE}",
            json.dumps(json.loads(self.get(lease.LEASE)) | {"holders": {}}),
        )


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return lambda name: monkeypatch.setenv("UNSHAKEN_CACHE", str(tmp_path / name))


@pytest.fixture(scope="module")
def clients():
    """The tests' own, and the product's. Neither can see the user's keys or settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        session = boto3.Session("dummy", "dummy")
        yield session.client("s3"), session.client("s3")


@pytest.fixture(autouse=True)
def s3(clients, tmp_path, monkeypatch, machine):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(copies, "SECONDS_A_PUSH", 1000)
    machine("first")
    with mock_aws():
        store = Store(clients[0])

        def watch(params, model, **_):
            store.calls.append((model.name, params.get("Key", "")))
            store.before_call(model.name, params.get("Key", ""))

        def date(parsed, **_):  # Every server sends one, but moto has no server here.
            parsed["ResponseMetadata"]["HTTPHeaders"]["date"] = formatdate(usegmt=True)

        events = clients[1].meta.events
        events.register("provide-client-params.s3", watch)
        events.register("after-call.s3", date)
        session = SimpleNamespace(client=lambda *_, **__: clients[1])
        monkeypatch.setattr(bucket, "boto3", SimpleNamespace(Session=lambda: session))
        yield store
        events.unregister("provide-client-params.s3", watch)
        events.unregister("after-call.s3", date)


def names_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def finish_fold(folder, key):
    for name in ("weights.safetensors", "predictions.npz", "unit.json"):
        write_text(folder / "units" / key / name, key)
    write_text(folder / "workspace.json", "{}")
    write_text(folder / "trials" / "00000.json", key)


@contextmanager
def killed(s3):
    """A search that sends nothing more after the block, and leaves its lease."""

    def dead(*_):
        raise EndpointConnectionError(endpoint_url="nowhere")

    stack = ExitStack()
    yield stack.enter_context(working_copy(OUT, "search", may_be_new=True))
    s3.before_call = dead
    with pytest.raises(OSError, match="same command on this machine"):
        stack.close()
    s3.before_call = lambda *_: None


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_mirror_fetches_only_what_changed_and_drops_what_went(s3, machine):
    for key in ("a/1", "a/2", "b/1", "becomes_a_folder"):
        s3.put(f"data/{key}")
    s3.put("data-other/1")
    folder = fetched(DATA)
    before = (folder / "a/1").stat().st_mtime_ns
    s3.put("data/a/2", "y")  # Of the same size, and likely in the same second.
    s3.put("data/becomes_a_folder/1")
    s3.client.delete_object(Bucket="bucket", Key="data/b/1")
    s3.calls.clear()
    assert fetched(f"{DATA}/") == folder
    assert s3.moved("GetObject") == {"data/a/2", "data/becomes_a_folder/1"}
    assert names_in(folder) == {"a/1", "a/2", "becomes_a_folder/1"}
    assert (folder / "a/2").read_text() == "y"
    assert not (folder / "b").exists()
    machine("second")
    assert (fetched(DATA) / "a/1").stat().st_mtime_ns == before


def test_odd_keys_and_searches_stay_out_of_a_mirror(s3, tmp_path):
    for key in ("fine é+.png", "../up", "a/../../up", "/root", "marker/", "./dot"):
        s3.put(f"data/{key}")
    s3.put(f"data/out/{lease.LEASE}")
    s3.put("data/out/oof.csv")
    folder = fetched(DATA)
    assert names_in(folder) == {"fine é+.png"}
    assert not list(tmp_path.rglob("up"))


def test_a_mirror_checks_for_room_first(s3, monkeypatch):
    s3.put("data/big", "xx")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
    with pytest.raises(InputError, match="UNSHAKEN_CACHE"):
        fetched(DATA)
    assert not s3.moved("GetObject")


def test_what_is_sent_and_deleted(s3, machine):
    large = os.urandom(9 * 2**20)
    with working_copy(OUT, "search", may_be_new=True) as folder:
        finish_fold(folder, "a")
        for name in ("units/.checkpoints/b", "units/.locks/b", "units/.draft-1-b/unit.json"):
            write_text(folder / name, "")
        (folder / "large").write_bytes(large)
        with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
            database.execute("CREATE TABLE runs AS SELECT 'committed'")
        writing = sqlite3.connect(folder / "mlflow.db")
        writing.execute("INSERT INTO runs VALUES ('not yet')")
    writing.close()
    kept = {"units/a/unit.json", "units/a/predictions.npz", "trials/00000.json", "workspace.json"}
    kept |= {"large", "mlflow.db"}
    assert s3.names() == kept | {"units/a/weights.safetensors", "units/.checkpoints/b"}

    machine("second")
    s3.calls.clear()
    with working_copy(OUT, "search") as folder:
        assert (folder / "large").read_bytes() == large
        with closing(sqlite3.connect(folder / "mlflow.db")) as database:
            assert database.execute("SELECT * FROM runs").fetchall() == [("committed",)]
        (folder / "units/a/weights.safetensors").unlink()
        (folder / "units/.checkpoints/b").unlink()
    assert s3.names() == kept
    assert not s3.moved("PutObject")

    with working_copy(OUT, "search") as folder:
        shutil.rmtree(folder / "units")  # As when someone clears the cache.
    with working_copy(OUT, "search") as folder:
        assert kept <= names_in(folder)
    assert s3.names() == kept


@pytest.mark.parametrize("n_writes", range(6))
def test_the_bucket_resumes_wherever_a_push_is_cut(s3, machine, n_writes):
    with working_copy(OUT, "search", may_be_new=True) as folder:
        finish_fold(folder, "a")
    writes, stack = count(), ExitStack()

    def cut(operation, key):
        if operation == "PutObject" and lease.LEASE not in key and next(writes) >= n_writes:
            raise EndpointConnectionError(endpoint_url="nowhere")

    finish_fold(stack.enter_context(working_copy(OUT, "search")), "b")
    s3.before_call = cut
    with pytest.raises(OSError, match="Cannot reach") if n_writes < 5 else ExitStack():
        stack.close()
    s3.before_call = lambda *_: None
    machine("second")
    with working_copy(OUT, "search") as folder:
        units = {unit.name: len(names_in(unit)) for unit in (folder / "units").iterdir()}
        assert units == ({"a": 3} if n_writes < 3 else {"a": 3, "b": 3})
        assert (folder / "trials/00000.json").read_text() == ("a" if n_writes < 5 else "b")
    assert s3.names() == names_in(folder) - {".search.lock"}


def test_a_fold_that_ends_during_a_push_is_not_named_before_it_is_sent(s3):
    with working_copy(OUT, "search", may_be_new=True) as folder:
        finish_fold(folder, "a")
        s3.before_call = lambda _, key: key.endswith("unit.json") and finish_fold(folder, "b")
    assert s3.get("trials/00000.json") == b"a"


def test_after_a_kill_the_same_machine_goes_on_at_once_and_another_waits(s3, machine):
    with working_copy(OUT, "search", may_be_new=True) as folder:
        finish_fold(folder, "a")
    with killed(s3) as folder:
        finish_fold(folder, "b")
    machine("second")
    with pytest.raises(InputError, match=r"Another search is running in s3://.* again in \d+ s"):
        unshaken.blend(OUT)
    machine("first")
    with working_copy(OUT, "search") as folder:
        assert (folder / "trials/00000.json").read_text() == "b"
    assert s3.get("trials/00000.json") == b"b"


def test_a_stale_copy_yields_to_the_bucket_and_keeps_its_folds(s3, machine, monkeypatch):
    with working_copy(OUT, "search", may_be_new=True) as folder:
        finish_fold(folder, "a")
    monkeypatch.setattr(lease, "SECONDS", 2)
    with killed(s3) as folder:
        finish_fold(folder, "unsent")
        write_text(folder / "trials/00001.json", "unsent")
    monkeypatch.setattr(lease, "SECONDS", 90)
    wait_until(lambda: not lease.read_terms(bucket.Prefix(OUT))[0].holders)
    machine("second")
    with working_copy(OUT, "search") as folder:
        finish_fold(folder, "newer")
        (folder / "units/a/weights.safetensors").unlink()
    machine("first")
    with working_copy(OUT, "search") as folder:
        assert names_in(folder / "trials") == {"00000.json"}
        assert (folder / "trials/00000.json").read_text() == "newer"
    assert s3.get("trials/00000.json") == b"newer"
    assert "units/unsent/unit.json" in s3.names()
    assert "units/a/weights.safetensors" not in s3.names()


def test_a_machine_that_was_taken_over_sends_nothing_more(s3, machine):
    stack = ExitStack()
    finish_fold(stack.enter_context(working_copy(OUT, "search", may_be_new=True)), "old")
    s3.expire_lease()
    machine("second")
    with working_copy(OUT, "search") as folder:
        finish_fold(folder, "new")
    with pytest.raises(OSError, match="has taken over"):
        stack.close()
    assert s3.get("trials/00000.json") == b"new"


def test_a_search_that_loses_its_lease_is_stopped(s3, monkeypatch, request):
    # A shell's background job ignores Ctrl-C, until a search sets its own handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(lease, "SECONDS", 0.3)
    stack = ExitStack()
    stack.enter_context(working_copy(OUT, "search", may_be_new=True))

    def taken():
        s3.put(f"runs/one/{lease.LEASE}", '{"writer": "another", "host": "head-2"}')

    with pytest.raises(KeyboardInterrupt):
        wait_until(taken)
    with pytest.raises(OSError, match="head-2 has taken over"):
        stack.close()


def test_of_two_machines_that_start_together_one_is_refused(s3, machine):
    with ExitStack() as stack:

        def cut_in(operation, _):
            if operation == "PutObject":
                s3.before_call = lambda *_: None
                machine("second")
                stack.enter_context(working_copy(OUT, "search", may_be_new=True))

        s3.before_call = cut_in
        with pytest.raises(InputError, match="Another search"):
            stack.enter_context(working_copy(OUT, "search", may_be_new=True))


def test_an_outage_warns_once_and_catches_up(s3, monkeypatch, capsys):
    monkeypatch.setattr(copies, "SECONDS_A_PUSH", 0.02)
    failures = []

    def down(*call):
        failures.append(call)
        raise EndpointConnectionError(endpoint_url="nowhere")

    with working_copy(OUT, "search", may_be_new=True) as folder:
        s3.before_call = down
        finish_fold(folder, "a")
        wait_until(lambda: len(failures) > 8)
        s3.before_call = lambda *_: None
        wait_until(lambda: "trials/00000.json" in s3.names())
    assert capsys.readouterr().err.count("will catch up") == 1


def test_refusals(s3, images, monkeypatch):
    s3.put("runs/one/thesis.tex")
    for options, message in [
        ({"out": OUT}, "s3://bucket/runs/one has other files"),
        ({"out": "s3://absent/x"}, "no bucket 'absent'"),
        ({"out": "s3://"}, "names no bucket"),
        ({"out": Path(OUT)}, "as a string"),
        ({"out": "gs://bucket/x"}, "only folders and s3://"),
        ({"data": DATA}, "nothing at s3://bucket/data"),
        ({"set": ["data.root=https://example.org/x"]}, "only folders and s3://"),
        ({"set": [f"data.train={DATA}/train.csv"]}, "only the root may be a URL"),
    ]:
        with pytest.raises(InputError, match=message):
            unshaken.search(samples.spec(images), **options)
    for verb in (unshaken.status, unshaken.blend, unshaken.ui, unshaken.load):
        with pytest.raises(InputError, match=r"s3://bucket/runs/one is not the \w+ folder"):
            verb(OUT)
    assert not s3.moved("PutObject")
    assert s3.names() == {"thesis.tex"}

    def deny(operation, _):
        raise ClientError({"Error": {"Code": "AccessDenied"}}, operation)

    s3.before_call = deny
    with pytest.raises(InputError, match="may not do ListObjectsV2 on s3://bucket/data"):
        fetched(DATA)
    monkeypatch.setattr(bucket, "boto3", boto3)
    with mock.patch.dict(os.environ):
        del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
        with pytest.raises(InputError, match="no AWS credentials"):
            fetched(DATA)


def test_the_verbs_are_still_plain_functions():
    assert pickle.loads(pickle.dumps(unshaken.predict)) is unshaken.predict
    assert unshaken.search.__doc__ == searching.search.__doc__


def test_every_command_from_init_to_predict(s3, machine, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        s3.calls.clear()
        with pytest.raises(SystemExit) as ended:
            cli.main(list(arguments))
        said = capsys.readouterr()
        assert not ended.value.code, said.err
        assert str(tmp_path) not in said.out
        return said.out

    def fetched_any(*parts):
        return any(part in key for key in s3.moved("GetObject") for part in parts)

    monkeypatch.setattr(searching, "_train", lambda driver, *_: samples.run_here(driver))
    monkeypatch.setattr(initialising, "can_fetch", lambda name: False)
    monkeypatch.setattr(ui, "_start", lambda *_: None)
    s3.put_folder(samples.write_table(tmp_path / "images", samples.image, train=30, test=6))
    run("init", DATA)
    assert read_tree(Path("spec.yaml"))["data"]["root"] == DATA

    family = samples.quick("plain_cnn", width=[4, 8], epochs=1)
    Path("spec.yaml").write_text(json.dumps(samples.spec(DATA, {"plain_cnn": family}, folds=2)))
    assert f"unshaken ui {OUT} " in run("search", "spec.yaml", "--out", OUT, "--trials", "1")

    machine("second")
    assert f"{OUT}: not running" in run("status", OUT)
    assert not fetched_any("units/", ".npy", "mlflow")
    with unshaken.ui(OUT):
        assert not fetched_any("inputs.npy", ".safetensors")
    assert f"{OUT}: submission.csv" in run("blend", OUT)
    assert not fetched_any("inputs.npy")
    units = {name for name in s3.names() if name.startswith("units/")}
    said = run("search", "spec.yaml", "--data", DATA, "--out", OUT, "--trials", "2")
    assert "Resuming" in said
    assert not {f"runs/one/{name}" for name in units} & s3.moved("PutObject")
    assert unshaken.status(OUT).trials["complete"] == 2

    with working_copy(OUT, "search"):
        machine("third")
        assert unshaken.status(OUT).is_live
        with unshaken.ui(OUT):
            assert "keeps no tags" in capsys.readouterr().err
    run("predict", f"{OUT}/model", f"{DATA}/test.csv", "-o", "new.csv")
    assert not fetched_any("units/", "inputs.npy")
    Path("submission.csv").write_bytes(s3.get("submission.csv"))
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), pd.read_csv("submission.csv"), atol=1e-4)


def test_prediction_files_blend_from_and_to_a_bucket(s3):
    rows = range(40)
    s3.put("data/train.csv", "id,y\n" + "".join(f"{row},{row % 2}\n" for row in rows))
    s3.put("data/train.csv.old")
    s3.put("data/oof/a.csv", "id,y\n" + "".join(f"{row},{0.1 + row % 2 * 0.8}\n" for row in rows))
    files = {"oof": f"{DATA}/oof", "target": f"{DATA}/train.csv"}
    assert unshaken.blend(OUT, **files, metric="accuracy", method="mean", draws=100).score == 1
    assert s3.moved("GetObject") == {"data/train.csv", "data/oof/a.csv"}
    assert json.loads(s3.get("summary.json"))["score"] == 1
