"""Real MLflow servers on loopback, and proxies in front of them."""

import contextlib
import http.client
import json
import math
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import tl

BIN = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def send(port, method, path, body=None, headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()


@contextlib.contextmanager
def service(command, port, stop=signal.SIGKILL, **options):
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
        try:
            tl.wait_for(lambda: process.poll() is not None or listens(port))
            log.seek(0)
            assert process.poll() is None, log.read()
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, stop)
            process.wait()


@contextlib.contextmanager
def postgres(extra_float_digits):
    """The address of an empty database. PostgreSQL refuses to run as root, so root runs it as nobody."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        options = {"cwd": folder, **({"user": 65534} if os.geteuid() == 0 else {})}
        subprocess.run(
            [BIN / "initdb", "-D", "pg", "-U", "mlflow", "-A", "trust", "-N", "-E", "UTF8", "--no-locale"],
            check=True,
            stdout=subprocess.DEVNULL,
            **options,
        )
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            f"extra_float_digits={extra_float_digits}",
        ]
        command = [BIN / "postgres", "-D", "pg", "-p", str(port), *(f"--{setting}" for setting in settings)]
        with service(command, port, signal.SIGQUIT, **options):
            tl.wait_for(
                lambda: (
                    subprocess.run(
                        [BIN / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)], check=False
                    ).returncode
                    == 0
                )
            )
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"


class Server:
    def __init__(self, port, folder):
        self.port, self.folder, self.uri, self.headers = port, folder, f"http://127.0.0.1:{port}", {}

    def get(self, endpoint, **query):
        status, body = send(
            self.port,
            "GET",
            f"/api/2.0/mlflow/{endpoint}?{urllib.parse.urlencode(query)}",
            None,
            self.headers,
        )
        assert status == 200, body
        return json.loads(body)

    def post(self, endpoint, **fields):
        status, body = send(
            self.port,
            "POST",
            f"/api/2.0/mlflow/{endpoint}",
            json.dumps(fields),
            {"Content-Type": "application/json", **self.headers},
        )
        assert status == 200, body
        return json.loads(body)

    def runs(self, experiment):
        """Deleted ones too."""
        found = self.get("experiments/get-by-name", experiment_name=experiment)["experiment"]
        return self.post("runs/search", experiment_ids=[found["experiment_id"]], run_view_type="ALL").get(
            "runs", []
        )

    def tagged(self, tag, value):
        """The runs of all experiments that have the tag, without deleted ones."""
        ids = [
            found["experiment_id"]
            for found in self.post("experiments/search", max_results=1000)["experiments"]
        ]
        found = self.post("runs/search", experiment_ids=ids, filter=f"tags.`{tag}` = '{value}'")
        return [self.run(run["info"]["run_id"]) for run in found.get("runs", [])]

    def run(self, run_id):
        run = self.get("runs/get", run_id=run_id)["run"]
        return {
            **run["info"],
            **{
                kind: {pair["key"]: pair["value"] for pair in run["data"].get(kind, [])}
                for kind in ("tags", "params", "metrics")
            },
        }

    def rows(self, run_id):
        histories = (
            self.get("metrics/get-history", run_id=run_id, metric_key=key, max_results=25000)
            for key in self.run(run_id)["metrics"]
        )
        return [row for history in histories for row in history["metrics"]]

    def artifacts(self, run_id):
        return next(self.folder.glob(f"artifacts/*/{run_id}/artifacts"))


def comparable(rows):
    """Servers keep 15 digits, and may turn an infinity into the largest number."""
    numbers = ((row, float(row["value"])) for row in rows)
    return sorted(
        (
            row["key"],
            row["step"],
            row["timestamp"],
            f"{math.copysign(math.inf, value) if abs(value) > 1e308 else value:.15g}",
        )
        for row, value in numbers
    )


@contextlib.contextmanager
def mlflow(store="sqlite:///mlflow.db", *options, **variables):
    port = free_port()
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [
        BIN / "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
        "--backend-store-uri",
        store,
        "--artifacts-destination",
        "artifacts",
        *options,
    ]
    environment = {**os.environ, **quiet, **variables, "PATH": f"{BIN}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder, service(command, port, cwd=folder, env=environment):
        # The first request opens the store.
        assert send(port, "GET", "/api/2.0/mlflow/experiments/get?experiment_id=0")[0] in (200, 401)
        yield Server(port, Path(folder))


class Handler(BaseHTTPRequestHandler):
    def forward(self):
        headers = {key: value for key, value in self.headers.items() if key != "Host"}
        return send(self.server.upstream, self.command, self.path, self.body or None, headers)

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if len(self.body) < int(self.headers.get("Content-Length", 0)):
            return
        reply = self.server.decide(self)
        with contextlib.suppress(OSError):
            if reply:
                self.send_response(reply[0])
                self.send_header("Content-Length", str(len(reply[1])))
                self.end_headers()
                self.wfile.write(reply[1])

    do_GET = do_POST = do_PUT = handle_request

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def proxy(server, decide, tls=None):
    """Yields its address. `decide` takes a Handler, and returns a status and a body, or None to hang up."""
    front = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    front.upstream, front.decide, front.daemon_threads = server.port, decide, False
    if tls:
        front.socket = tls.wrap_socket(front.socket, server_side=True)
    threading.Thread(target=front.serve_forever).start()
    try:
        yield f"http{'s' if tls else ''}://127.0.0.1:{front.server_port}"
    finally:
        front.shutdown()
        front.server_close()  # waits for requests that are still on their way


FAULTS = ("drop the request", "drop the reply", "delay", "429", "503", "503 after the commit")


def spoil(request, fault):
    if fault == "delay":
        time.sleep(0.3)
    reply = request.forward() if fault in (None, "drop the reply", "delay", "503 after the commit") else None
    return reply if fault in (None, "delay") else (int(fault[:3]), b"busy") if fault[0].isdigit() else None


class Unreliable:
    """Spoils a third of the calls."""

    def __init__(self, seed):
        self.chance, self.faults, self.calls = random.Random(seed), [], 0

    def __call__(self, request):
        self.calls += 1
        fault = self.chance.choice(FAULTS) if self.chance.random() < 1 / 3 else None
        self.faults.append(fault)
        return spoil(request, fault)


def new_name():
    """For an experiment. It has what a query or a filter could trip over."""
    return f"Météo & co's/{uuid.uuid4().hex}"
