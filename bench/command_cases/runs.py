"""The commands that find and send runs."""

import atexit
import functools
import json
import os
import shutil
import socket
import subprocess
import tempfile
import urllib.request
import uuid
from pathlib import Path
from typing import Any

import tlkit

from command_cases import Bench, Trial, ours, require, theirs

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "no_proxy": "*"}
METRICS = [f"metric_{number}" for number in range(10)]
# `anemoi-training mlflow sync` needs a package that PyPI lacks. This is the part of it that sends metrics.
MLFLOW_CLIENT = """
import json, sys
from mlflow import MlflowClient
from mlflow.entities import Metric
client = MlflowClient(sys.argv[1])
run = client.create_run("0").info.run_id
rows = [Metric(**json.loads(line)) for line in open("run/metrics.jsonl")]
for first in range(0, len(rows), 1000):
    client.log_batch(run, rows[first : first + 1000])
client.set_terminated(run)
print(run)
"""


def tiny_run(bench: Bench) -> Path:
    """The folder of a run of no steps, whose own size does not count."""

    def write(path: Path) -> None:
        tlkit.run("dataset", ["simulate", ".", "--days=2", "--grid=6", "--overwrite"], bench.inputs)
        settings = ["global=global.zarr", "model={channels: 16, heads: 2, layers: 1}", "device=cpu"]
        shutil.move(
            bench.inputs / tlkit.run("train", [*settings, "train.steps=0"], bench.inputs)["folder"], path
        )

    return bench.once("run", write)


def fork(bench: Bench) -> Trial:
    """Finds a run by the start of its id, and takes one step. All runs mention it, as its forks would."""
    count, run = 100_000 if bench.large else 30, tiny_run(bench)
    record = json.loads((run / "run.json").read_text())

    def write(folder: Path) -> None:
        shutil.copytree(run, folder / record["run_id"], symlinks=True)
        for _ in range(count - 1):
            other = folder / uuid.uuid4().hex
            other.mkdir()
            (other / "run.json").write_text(json.dumps({**record, "run_id": other.name}, indent=1))
            (other / "last.safetensors").touch()

    def check(folder: Path, _: Path | None) -> None:
        forked = folder / json.loads((folder / "stdout").read_text())["folder"]
        require(record["run_id"] in (forked / "run.json").read_text(), "a fork of the run")

    words = [
        "--run-id",
        record["run_id"][:12],
        "--search",
        bench.once("runs", write),
        "output=runs",
        "--json",
    ]
    return Trial(
        input=f"one of {count:,} runs",
        ours=ours("fork", *words, "train.steps=1", "device=cpu", f"threads={bench.threads}"),
        check=check,
    )


def get(uri: str, query: str) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{uri}/api/2.0/mlflow/{query}", timeout=120) as reply:
        return json.load(reply)


@functools.cache
def server() -> str:
    """The address of an MLflow server on SQLite. It is handed its socket, so it cannot be another's."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    # These are how `mlflow server` passes its options to the application.
    store = {
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(folder / "artifacts"),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
    }
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("w") as log:
        command = ["-m", "uvicorn", "--fd", str(listener.fileno()), "mlflow.server.fastapi_app:app"]
        # Uvicorn takes an inherited socket for a Unix one, and so would leave this off.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = subprocess.Popen(
            [tlkit.ROOT / ".test" / "bin" / "python", *command],
            cwd=folder,
            env={**tlkit.environment(), **QUIET, **store},
            pass_fds=[listener.fileno()],
            stdout=log,
            stderr=log,
        )
        atexit.register(process.kill)
        uri = f"http://127.0.0.1:{listener.getsockname()[1]}"
    get(uri, "experiments/get?experiment_id=0")  # opens the store
    return uri


def sync(bench: Bench) -> Trial:
    """Sends a run that the server has not seen."""
    steps, run, uri = 5000 if bench.large else 50, tiny_run(bench), server()
    os.environ["no_proxy"] = QUIET["no_proxy"]

    def copy_run(folder: Path) -> None:
        shutil.copytree(run, folder / "run", symlinks=True)
        record = json.loads((run / "run.json").read_text())
        renamed = json.dumps(record).replace(record["run_id"], uuid.uuid4().hex)
        (folder / "run" / "run.json").write_text(renamed)
        with (folder / "run" / "metrics.jsonl").open("w") as journal:
            for step in range(steps):
                for key in METRICS:
                    row = {"key": key, "step": step, "value": 1 / (step + 1), "timestamp": 10**12 + step}
                    print(json.dumps(row), file=journal)

    def check(our_folder: Path, their_folder: Path | None) -> None:
        ids = [json.loads((our_folder / "stdout").read_text())["runs"][0]["mlflow_run_id"]]
        ids += [(their_folder / "stdout").read_text().split()[-1]] if their_folder else []
        for run_id in ids:
            query = f"metrics/get-history?run_id={run_id}&metric_key={METRICS[-1]}&max_results=25000"
            require(
                sorted(row["step"] for row in get(uri, query)["metrics"]) == [*range(steps)], "each row once"
            )

    return Trial(
        input=f"{steps * len(METRICS):,} rows",
        ours=ours("sync", "run", "--uri", uri, "--json"),
        theirs=theirs("python", "-c", MLFLOW_CLIENT, uri),
        peer="MLflow's client",
        check=check,
        before=copy_run,
        variables=QUIET,
    )


CASES = {"fork": fork, "sync": sync}
