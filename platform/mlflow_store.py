"""Opening MLflow: a server, or a SQLite store that lives in the output folder."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from filelock import FileLock

from ensembling.errors import InputError
from ensembling.storage import atomically

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"


@dataclass(frozen=True)
class Store:
    client: MlflowClient
    experiment_id: str
    uri: str


class OutageError(InputError):
    """MLflow does not answer, or cannot write."""


@contextmanager
def explaining_outages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # By module, so that a blend that never opens MLflow need not import it.
        if not type(error).__module__.startswith(("mlflow.", "sqlalchemy.", "requests.")):
            raise
        cause = re.sub(r"//[^/\s]*@", "//", str(error).splitlines()[0])
        raise OutageError(f"Cannot use MLflow: {cause}") from error


def chosen_uri(uri: str | None) -> str | None:
    """The tracking server that the user asked for, if any."""
    return uri or os.environ.get("MLFLOW_TRACKING_URI") or None


def client_for(uri: str) -> MlflowClient:
    """The only place that imports MLflow first, so its calls home are off before it loads."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    # MLflow's own default waits for minutes on a server that is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow import MlflowClient

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return MlflowClient(uri)


def connect(folder: Path, experiment: str, uri: str | None = None) -> Store:
    """Opens `experiment`, creating it if need be, at the chosen server or else in `folder`."""
    folder = folder.resolve()
    server = chosen_uri(uri)
    uri = server or _local_database(folder)
    try:
        client = client_for(uri)
        found = client.get_experiment_by_name(experiment)
        if found is None:
            location = None if server else (folder / ARTIFACTS).as_uri()
            return Store(client, client.create_experiment(experiment, location), uri)
        if found.lifecycle_stage != "active":
            client.restore_experiment(found.experiment_id)
    except Exception as error:
        address = urlsplit(uri)
        shown = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
        cause = str(error).replace(uri, shown).splitlines()[0]
        raise OutageError(f"Cannot use MLflow at {shown}: {cause}") from error
    return Store(client, found.experiment_id, uri)


def _sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def _local_database(folder: Path) -> str:
    database = folder / DATABASE
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".mlflow.lock"):
        if not database.exists():
            # A database whose creation was cut short can never be opened again.
            with atomically(database) as draft:
                client_for(_sqlite_uri(draft))
        _follow_move(database, (folder / ARTIFACTS).as_uri())
    return _sqlite_uri(database)


def _follow_move(database: Path, location: str) -> None:
    """MLflow stores absolute artifact paths, so a moved or copied folder has to correct them."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        stale = connection.execute(
            "SELECT DISTINCT artifact_location FROM experiments"
            " WHERE artifact_location LIKE ? AND artifact_location != ?",
            (f"%/{ARTIFACTS}", location),
        ).fetchall()
        for (old,) in stale:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                connection.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, location)
                )
