"""Tracking against real MLflow servers."""

import base64
import json
import random
import shutil
import signal
import socket
import ssl
import subprocess
import time
from pathlib import Path

import nowcasts
import pytest
import servers
import tl
from servers import comparable

pytestmark = pytest.mark.xdist_group("mlflow")
SECRET = "s3cr3t-Passw0rd"


@pytest.fixture(scope="module")
def server(mlflow_server):
    return mlflow_server


@pytest.fixture(scope="module", params=["sqlite", "postgresql", "postgresql-15-digits"])
def any_server(request, server):
    if request.param == "sqlite":
        yield server
        return
    with servers.postgres(0 if "digits" in request.param else 1) as store, servers.mlflow(store) as other:
        yield other


@pytest.fixture
def experiment():
    return servers.new_name()


@pytest.fixture
def offline(small, experiment):
    """A finished run that no server has seen."""
    return Path(tl.run("train", *small, f"mlflow.experiment={experiment}", build=tl.PLAIN)["folder"])


def assert_arrived_once(server, experiment, folder):
    (run,) = server.runs(experiment)
    assert comparable(server.rows(run["info"]["run_id"])) == comparable(tl.rows(folder))
    return server.run(run["info"]["run_id"])


def test_a_fine_tune_brings_the_curves_of_its_base_and_its_pictures(server, experiment, small, offline):
    words = ["train={steps: 1, batch: 1, validate_rollout: 1, validate_samples: 1, compare_samples: 1}"]
    words += [
        "variables.drop=[10u, 10v, t_850, z_500]",
        f"mlflow={{uri: '{server.uri}', experiment: {experiment}}}",
    ]
    folder = Path(tl.run("warmstart", offline, small[-2], *words, build=tl.PLAIN)["folder"])
    tl.run("train", "--resume", folder, "train.steps=2", build=tl.PLAIN)

    run = assert_arrived_once(server, experiment, folder)
    assert [step for step, _ in tl.curve(folder, "val_alps_rmse_base_metric/alps/2t/1")] == [0, 1, 2]
    for name in ("maps.svg", "spectra.svg"):
        assert (server.artifacts(run["run_id"]) / name).read_bytes() == (folder / name).read_bytes()


def test_a_verification_reaches_its_run_once(server, experiment, offline):
    words = [offline, "--steps=2", "--variables=msl,2t", "--mlflow"]
    result = tl.run("verify", *words, build=tl.PLAIN)
    name = f"{result['first'][:10]}_{result['last'][:10]}"
    assert result["mlflow"] == [{"folder": str(offline), "name": name, "url": None}]
    copy = shutil.copytree(offline, "copy")
    with servers.proxy(server, servers.Unreliable(1)) as uri:
        tl.run("sync", offline, "--uri", uri)
    tl.run("sync", copy, "--uri", server.uri, build=tl.PLAIN)

    # The same scores are not logged again, and other scores of the same days get a name of their own.
    again = tl.run("verify", *words, f"mlflow.uri={server.uri}", build=tl.PLAIN)
    other = tl.run("verify", *words, "--every=12h", f"mlflow.uri={server.uri}")
    assert [again["mlflow"][0]["name"], other["mlflow"][0]["name"]] == [name, f"{name}-2"]
    (run,) = [run["info"]["run_id"] for run in server.runs(experiment)]
    kept = [row for folder in [offline, *offline.glob("verifications/*")] for row in tl.rows(folder)]
    assert comparable(server.rows(run)) == comparable(kept)
    scores = [r for r in result["scores"] if (r["area"], r["variable"]) == ("alps", "msl")]
    assert tl.curve(offline / "verifications" / name, f"verify/{name}/alps/msl/rmse_by_hours") == [
        (r["lead_hours"], pytest.approx(r["rmse"])) for r in scores if r["model"] == offline.name[:8]
    ]
    report = server.artifacts(run) / "verifications" / f"{name}-2" / "report.html"
    assert report.read_bytes() == Path(other["report"]).read_bytes()

    # The run that replaces it after going back has no scores of the abandoned weights.
    tl.run("train", "--resume", offline, "--step=0", "train.steps=1", build=tl.PLAIN)
    replaced = tl.run("sync", offline, "--uri", server.uri, build=tl.PLAIN)["runs"][0]["mlflow_run_id"]
    assert comparable(server.rows(replaced)) == comparable(tl.rows(offline))
    shutil.copy(offline / "last.safetensors", "loose.safetensors")
    assert "--mlflow needs" in tl.refused("verify", "loose.safetensors", "--mlflow", status=2, build=tl.PLAIN)


def test_a_nowcaster_is_tracked_like_the_others(server, experiment):
    data = f"domains.home.dataset={nowcasts.write_radar('home.nc')}"
    words = [*nowcasts.TINY, data, "train.steps=2", "vae.adversarial_start=0"]
    run = tl.run("train", *words, f"mlflow={{uri: '{server.uri}', experiment: {experiment}}}", build=tl.PLAIN)
    assert assert_arrived_once(server, experiment, run["folder"])["status"] == "FINISHED"
    assert len(tl.curve(run["folder"], "vae/discriminator_loss")) == 2


def test_of_several_ranks_one_talks_to_the_server(server, small, experiment):
    run = tl.run(
        "train", *small, f"mlflow={{uri: '{server.uri}', experiment: {experiment}}}", ranks=2, build=tl.PLAIN
    )
    assert assert_arrived_once(server, experiment, run["folder"])["status"] == "FINISHED"
    assert run["peak_bytes"] <= run["planned_bytes"]


def append_rows(folder, count, chance):
    with (folder / "metrics.jsonl").open("a") as journal:
        for i in range(count):
            value = (
                chance.choice(["NaN", "Infinity", "-Infinity"])
                if chance.random() < 0.02
                else chance.lognormvariate(0, 9)
            )
            print(
                json.dumps(
                    {
                        "key": f"extra/key {i % 5}",
                        "step": i // 5,
                        "value": value,
                        "timestamp": 1_700_000_000_000 + i,
                    }
                ),
                file=journal,
            )


def test_ten_thousand_rows_arrive_once_through_faults_and_kills(any_server, experiment, offline):
    chance, network = random.Random(3), servers.Unreliable(4)
    append_rows(offline, 10_000, chance)
    kills = 0
    with servers.proxy(any_server, network) as uri:
        while True:
            # Each kill comes a random number of calls after the start, at a random moment of that call.
            fatal = network.calls + chance.randint(1, 12 + 4 * kills)
            process = tl.start("sync", offline, "--uri", uri)
            tl.wait_for(lambda: network.calls >= fatal or process.poll() is not None)  # noqa: B023
            time.sleep(chance.uniform(0, 0.1))
            process.kill()
            _, err = process.communicate()
            if process.returncode == 0:
                break
            assert process.returncode == -signal.SIGKILL, err
            kills += 1
    assert kills >= 4 and len(set(network.faults)) > 4
    assert assert_arrived_once(any_server, experiment, offline)["status"] == "FINISHED"


@pytest.mark.parametrize("fault", ["drop the reply", "drop the request"])
def test_the_first_try_of_every_write_fails(any_server, experiment, offline, fault):
    append_rows(offline, 300, random.Random(5))
    seen = set()

    def decide(request):
        write = (request.path, request.body) if request.command != "GET" else None
        first = write and write not in seen
        seen.add(write)
        return servers.spoil(request, fault if first else None)

    with servers.proxy(any_server, decide) as uri:
        tl.run("sync", offline, "--uri", uri)
    assert_arrived_once(any_server, experiment, offline)


def test_a_batch_that_lands_after_its_resend_was_checked(any_server, experiment, offline):
    append_rows(offline, 300, random.Random(6))
    held = []

    def decide(request):
        if b'"metrics"' in request.body and len(held) < 2:
            held.append(request)
            if len(held) == 1:
                return None
            assert held[0].forward()[0] == 200
        return request.forward()

    with servers.proxy(any_server, decide) as uri:
        tl.run("sync", offline, "--uri", uri)
    assert len(held) == 2
    assert_arrived_once(any_server, experiment, offline)


def test_sync_is_incremental_and_survives_the_loss_of_its_state(server, experiment, offline):
    counts = [tl.run("sync", offline, "--uri", server.uri)["runs"][0]["rows"] for _ in range(2)]
    assert counts == [len(tl.rows(offline)), 0]
    append_rows(offline, 1200, random.Random(7))
    (offline / "mlflow.json").unlink()
    for process in [tl.start("sync", offline, env={"MLFLOW_TRACKING_URI": server.uri}) for _ in range(2)]:
        tl.finish(process)
    assert_arrived_once(server, experiment, offline)


def test_a_live_run_that_is_killed_and_resumed_is_one_unbroken_curve(server, experiment, small):
    words = [
        *small,
        f"mlflow={{uri: '{server.uri}', tags: {{team: nwp}}}}",
        f"mlflow.experiment={experiment}",
    ]
    # During the warm-up, the rate does not depend on the number of steps, so the run keeps its course.
    endless = "train={steps: 1000000, warmup: 100000, checkpoint_every: 0, validate_every: 0}"
    process = tl.start("train", *words, endless, build=tl.PLAIN)
    state = tl.wait_for(lambda: next(Path().glob("runs/[!.]*/mlflow.json"), None))
    tl.wait_for(lambda: "recipe.yaml" in state.read_text() and '"sent"' in state.read_text())
    process.kill()
    tl.finish(process, -signal.SIGKILL)
    assert server.run(server.runs(experiment)[0]["info"]["run_id"])["status"] == "RUNNING"
    steps = len(tl.curve(state.parent)) + 5
    tl.run("train", "--resume", state.parent.name, f"train.steps={steps}", build=tl.PLAIN)
    tl.run("sync", state.parent)  # a busy machine may have needed longer than training waits
    run = assert_arrived_once(server, experiment, state.parent)
    assert [step for step, _ in tl.curve(state.parent)] == list(range(1, steps + 1))
    assert run["status"] == "FINISHED" and run["params"]["config.train.steps"] == "1000000"
    assert (
        run["tags"].items()
        >= {"resumedRun": "True", "team": "nwp", "tlkit.resumed.train.steps": str(steps)}.items()
    )
    assert run["metrics"].keys() >= {
        "train_multi_dataset_loss_step",
        "val_multi_dataset_loss_epoch",
        "lr-AdamW",
        "rollout",
        "throughput/samples_per_second",
        "val_alps_rmse_metric/alps/2t/1",
        "val_alps_rmse_outside_metric/alps/2t/1",
        "val_data_mse_metric/data/z_500/1",
        "system/system_memory_usage_megabytes",
    }
    for name in ("recipe.yaml", "tensors.json", "loss.svg"):
        assert (server.artifacts(run["run_id"]) / name).read_bytes() == (state.parent / name).read_bytes()


@pytest.mark.parametrize("hanging", [False, True])
def test_a_dead_or_hanging_server_does_not_fail_training(server, experiment, small, hanging):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if hanging:
            silent.listen()
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        # If training waited for a request, it would outlast the test's own limit.
        result = tl.run(
            "train",
            *small,
            f"mlflow.uri={uri}",
            f"mlflow.experiment={experiment}",
            env={"MLFLOW_HTTP_REQUEST_TIMEOUT": "3600"},
        )
    assert result["finished"] and f"tl-sync {result['folder']}" in result["log"]
    tl.run("sync", result["folder"], "--uri", server.uri)
    assert_arrived_once(server, experiment, result["folder"])


def test_a_login_page_is_not_taken_for_a_receipt(server, experiment, offline):
    pages = [(200, b"<html>Sign in</html>")] * 3
    with servers.proxy(
        server, lambda r: pages.pop() if pages and b'"metrics"' in r.body else r.forward()
    ) as uri:
        tl.run("sync", offline, "--uri", uri)
    assert not pages
    assert_arrived_once(server, experiment, offline)


def test_a_fork_needs_only_an_id_and_a_server(server, experiment, small, monkeypatch):
    env = {"MLFLOW_TRACKING_URI": server.uri, "MLFLOW_EXPERIMENT_NAME": experiment}
    parent = tl.run("train", *small, "mlflow.log_checkpoints=true", env=env)
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    for name in (parent["mlflow_run_id"], parent["mlflow_run_id"][:10], parent["run_id"][:10]):
        child = tl.run("fork", "--run-id", name, "train.steps=0", "mlflow.log_checkpoints=false", env=env)
        assert tl.same_tensors(child["checkpoint"], parent["checkpoint"], "model.")
        tags = server.run(child["mlflow_run_id"])["tags"]
        assert (tags["forkedRun"], tags["forkedRunId"], tags["tlkit.parent.step"]) == (
            "True",
            parent["mlflow_run_id"],
            "6",
        )
    assert len(list(Path("runs").iterdir())) == 3

    stored = server.artifacts(parent["mlflow_run_id"]) / "checkpoints" / "step-000006.safetensors"
    stored.write_bytes(stored.read_bytes()[:-4] + b"rot!")
    assert "SHA-256" in tl.refused("fork", "--run-id", parent["run_id"], env=env)
    shutil.rmtree(child["folder"])
    assert "has the run, but no checkpoint" in tl.refused("fork", "--run-id", child["run_id"], env=env)


@pytest.mark.parametrize("order", [1, -1])
def test_lineage_is_right_after_a_later_sync_in_either_order(server, offline, order):
    child = tl.run("fork", "--run-id", offline.name, "train.steps=1")
    ids = {
        folder: tl.run("sync", folder, "--uri", server.uri)["runs"][0]["mlflow_run_id"]
        for folder in [offline, child["folder"]][::order]
    }
    assert server.run(ids[child["folder"]])["tags"]["forkedRunId"] == ids[offline]
    assert tl.run("fork", "--run-id", ids[offline][:8], "train.steps=0")["parent"]["run_id"] == offline.name


def anemoi_run(server, experiment, **params):
    identity = server.post("experiments/create", name=experiment)["experiment_id"]
    run_id = server.post("runs/create", experiment_id=identity)["run"]["info"]["run_id"]
    server.post(
        "runs/log-batch",
        run_id=run_id,
        params=[{"key": f"metadata.{k}", "value": v} for k, v in params.items()],
    )
    return run_id


def test_a_fork_follows_the_ids_of_a_synced_anemoi_run(server, experiment, odd):
    run_id = anemoi_run(server, experiment, offline_run_id="0ff11e", run_id="../../elsewhere")
    Path("checkpoint/0ff11e").mkdir(parents=True)
    shutil.copy(odd[0], "checkpoint/0ff11e")
    child = tl.run("fork", "--run-id", run_id, *odd[1:], f"mlflow.uri={server.uri}")
    assert server.run(child["mlflow_run_id"])["tags"]["forkedRunId"] == run_id


def test_an_artifacts_name_cannot_lead_out_of_its_folder(server, experiment, odd):
    run_id = anemoi_run(server, experiment, run_id="none")
    stored = json.dumps({"files": [{"path": "../../last.ckpt", "file_size": 3}]}).encode()
    with servers.proxy(server, lambda r: (200, stored) if "artifacts/list" in r.path else r.forward()) as uri:
        assert "leads out of its folder" in tl.refused(
            "fork", "--run-id", run_id, *odd[1:], f"mlflow.uri={uri}"
        )
    assert not list(Path().iterdir())


def assert_no_secret(*results):
    written = [path.read_bytes() for path in Path().glob("runs/**/*") if path.is_file()]
    assert written and all(
        SECRET.encode() not in content for content in [*written, *(json.dumps(r).encode() for r in results)]
    )


def test_basic_login_on_a_real_server_leaves_no_secret(small, experiment, tmp_path):
    Path("auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\n"
        f"admin_username = admin\nadmin_password = {SECRET}\n"
    )
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": str(tmp_path / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "key",
    }
    with servers.mlflow("sqlite:///mlflow.db", "--app-name", "basic-auth", **variables) as guarded:
        guarded.headers = {"Authorization": "Basic " + base64.b64encode(f"admin:{SECRET}".encode()).decode()}
        uri = guarded.uri.replace("//", f"//admin:{SECRET}@")
        result = tl.run("train", *small, f"mlflow.uri={uri}", f"mlflow.experiment={experiment}")
        append_rows(Path(result["folder"]), 5, random.Random(1))
        assert "MLFLOW_TRACKING_PASSWORD" in tl.refused("sync", result["folder"])
        synced = tl.run(
            "sync",
            result["folder"],
            env={"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": SECRET},
        )
        run = guarded.run(synced["runs"][0]["mlflow_run_id"])
        assert run["status"] == "FINISHED" and "extra/key 0" in run["metrics"]
    mistyped = (
        tl.refused("train", "mlflow.uri", "=", uri, status=2),
        tl.refused("train", *small, f"mlflow.uri={uri[1:]}", status=2),
    )
    assert_no_secret(result, synced, run, mistyped)


def test_tls_is_verified_with_client_certificates_and_a_bearer_token(server, experiment, offline):
    for name in ("server", "client"):
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        request += f" -keyout {name}.key -out {name}.crt"
        subprocess.run([servers.BIN / "openssl", *request.split()], check=True, capture_output=True)
    Path("client.pem").write_text(Path("client.crt").read_text() + Path("client.key").read_text())
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="client.crt")
    tls.load_cert_chain("server.crt", "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    env = {"MLFLOW_TRACKING_TOKEN": SECRET + "\n", "MLFLOW_TRACKING_CLIENT_CERT_PATH": "client.pem"}
    with servers.proxy(
        server, lambda r: r.forward() if r.headers["Authorization"] == f"Bearer {SECRET}" else (401, b""), tls
    ) as uri:
        assert "cannot be verified" in tl.refused("sync", offline, "--uri", uri, env=env)
        result = tl.run(
            "sync", offline, "--uri", uri, env={**env, "MLFLOW_TRACKING_SERVER_CERT_PATH": "server.crt"}
        )
    assert_no_secret(result, assert_arrived_once(server, experiment, offline))


@pytest.mark.parametrize("flat", [False, True])
def test_anemois_refresh_token_is_used_renewed_and_kept_private(server, experiment, offline, flat):
    """No public server has Anemoi's login, so the proxy plays it. An access token lasts for five calls."""
    issued = {"count": 0, "calls": 0}

    def decide(request):
        if request.path == "/refreshtoken":
            if json.loads(request.body) != {"refresh_token": f"{SECRET}{issued['count']}"}:
                return 200, b'{"status": "error"}'
            issued.update(count=issued["count"] + 1, calls=0)
            tokens = {
                "access_token": f"a{issued['count']}",
                "expires_in": 300,
                "refresh_token": f"{SECRET}{issued['count']}",
            }
            return 200, json.dumps({"status": "OK", "response": tokens}).encode()
        issued["calls"] += 1
        valid = request.headers["Authorization"] == f"Bearer a{issued['count']}" and issued["calls"] <= 5
        return request.forward() if valid else (401, b"")

    path = Path(".config/anemoi/mlflow-token.json")
    path.parent.mkdir(parents=True)
    with servers.proxy(server, decide) as uri:
        entry = {"refresh_token": f"{SECRET}0", "refresh_expires": 1}
        path.write_text(
            json.dumps(
                {"url": uri, **entry} if flat else {"https://other": {"refresh_token": "x"}, uri + "/": entry}
            )
        )
        result = tl.run("sync", offline, "--uri", uri)
    assert issued["count"] > 1 and f"{SECRET}{issued['count']}" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600 and (flat or "https://other" in path.read_text())
    assert_no_secret(result, assert_arrived_once(server, experiment, offline))
