import os
from unittest import mock

import pytest

from ensembling.metrics import METRICS
from tests import commands, samples
from tests.detection.pages import write_pages

# No test may reach a user's own server or the model hub, whatever the shell has set.
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAY_ADDRESS", None)
os.environ |= {"HF_HUB_OFFLINE": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


@pytest.fixture(autouse=True)
def _forget_own_metrics():
    with mock.patch.dict(METRICS):
        yield


@pytest.fixture(autouse=True)
def _end_what_a_failed_test_left():
    yield
    commands.end_leftovers()


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """A folder with train.csv, test.csv and small images of three classes. Do not change it."""
    return samples.write_table(tmp_path_factory.mktemp("images"), samples.image)


@pytest.fixture(scope="session")
def signals(tmp_path_factory):
    return samples.write_table(tmp_path_factory.mktemp("signals"), samples.signal)


@pytest.fixture(scope="session")
def pages(tmp_path_factory):
    return write_pages(tmp_path_factory.mktemp("pages"))
