"""`model/` as an MLflow model, in this process and behind `mlflow models serve`."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

import pandas as pd
import pytest

import unshaken
from tests import samples


def trained(tree, out):
    samples.search_here(tree, out)
    unshaken.blend(out, draws=20)
    return out / "model", pd.read_csv(out / "submission.csv", converters={0: str})


def load(folder, **config):
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(str(folder), model_config=config)


def encoded(folder, names):
    return [base64.b64encode((folder / name).read_bytes()).decode() for name in names]


def assert_same(rows, submission):
    pd.testing.assert_frame_equal(rows, submission, check_dtype=False, atol=1e-4)


@pytest.fixture(scope="module")
def model(images, tmp_path_factory):
    return trained(samples.spec(images), tmp_path_factory.mktemp("pyfunc"))


def test_contents_and_paths_give_the_submission(model, images, monkeypatch):
    folder, submission = model
    table = submission[["file"]]
    sent = table.assign(base64=encoded(images, table["file"]))
    assert_same(load(folder).predict(sent), submission)
    assert "base64" in sent
    assert_same(load(folder, files=str(images)).predict(table), submission)
    monkeypatch.setenv("UNSHAKEN_FILES", str(images))
    absolute = [str(images / name) for name in table["file"]]
    assert_same(load(folder).predict({"file": absolute}), submission.assign(file=absolute))


def test_a_suffix_will_do_for_a_name(model, images):
    folder, submission = model
    rows = load(folder).predict({"file": ".png", "base64": encoded(images, submission["file"])})
    assert_same(rows, submission.assign(file=".png"))


def test_ids_and_metadata_pass_through(images, tmp_path):
    data = shutil.copytree(images, tmp_path / "data")
    for name in ("train.csv", "test.csv"):
        table = pd.read_csv(data / name)
        table = table.assign(case=[f"0{n}" for n in table.index], age=table.index % 7)
        table.to_csv(data / name, index=False)
    tree = samples.spec(data, data={"id": "case", "features": ["age"]})
    folder, submission = trained(tree, tmp_path / "out")
    table = table.assign(base64=encoded(data, table["file"]))
    assert_same(load(folder).predict(table), submission)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"file": ["../train.csv"]}, "outside the folder"),
        ({"file": ["..\\files\\..\\train.csv"]}, "outside the folder"),
        ({"file": [__file__]}, "outside the folder"),
        ({"file": ["nothing.png"]}, "has 0 named nothing.png"),
        ({"path": ["000.png"]}, "needs a column 'file'"),
        ({"file": []}, "no rows"),
        ("000.png", "should be a table"),
        ({"file": ["a"], "base64": ["AAAA"]}, "does not tell the file's type"),
        ({"file": ["a.png"], "base64": ["not base64!"]}, "a.png are not base64"),
        ({"file": ["a.png"], "base64": [None]}, "a.png are not base64"),
        ({"file": ["mine.png"], "base64": ["AAAA"]}, "cannot be read:\n  mine.png"),
    ],
)
def test_bad_input_is_named(model, images, table, message):
    from mlflow.exceptions import MlflowException

    with pytest.raises(MlflowException, match=message):
        load(model[0], files=str(images / "files")).predict(table)


def test_writing_the_description_needs_neither_mlflow_nor_torch(tmp_path):
    code = f"""
import pathlib, sys
from platform.pyfunc import write_mlmodel
write_mlmodel(pathlib.Path({str(tmp_path)!r}))
print(*[name for name in ("mlflow", "torch") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    assert [file.name for file in tmp_path.iterdir()] == ["MLmodel"]


def test_mlflow_serves_it_and_reads_no_paths_unless_told(model, images, tmp_path):
    folder, submission = model
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(route, table=None):
        body = table and json.dumps({"dataframe_records": table}).encode()
        request = Request(f"http://127.0.0.1:{port}/{route}", body)
        request.add_header("Content-Type", "application/json")
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read()

    def is_up():
        with suppress(URLError):
            return ask("ping")

    programs = Path(sys.executable).parent
    server = subprocess.Popen(
        [programs / "mlflow", "models", "serve", "-m", folder, f"-p{port}", "--env-manager=local"],
        env=os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        cwd=tmp_path,
        start_new_session=True,
    )
    try:
        while not is_up():
            assert server.poll() is None
            time.sleep(0.2)
        table = submission[["file"]].assign(base64=encoded(images, submission["file"]))
        answer = json.loads(ask("invocations", table.to_dict("records")))
        assert_same(pd.DataFrame(answer["predictions"]), submission)
        with pytest.raises(HTTPError, match="400") as refusal:
            ask("invocations", [{"file": str(images / submission["file"][0])}])
        assert "UNSHAKEN_FILES" in json.load(refusal.value)["message"]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
