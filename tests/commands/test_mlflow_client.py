"""tlkit chooses experiments, names keys and logs in as MLflow's own client does."""

import base64
import configparser
import json
import shutil
import uuid
from pathlib import Path

import pytest
import servers
import tl
from servers import comparable

pytestmark = pytest.mark.xdist_group("mlflow")


@pytest.fixture(scope="module")
def trained(small, tmp_path_factory):
    output = tmp_path_factory.mktemp("trained")
    return tl.run("train", *small, "train.steps=1", f"output={output}", build=tl.PLAIN)["folder"]


def change_record(folder, **fields):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps({**record, **fields}))


@pytest.fixture
def folder(trained):
    """A copy of that run under an id of its own. It names no experiment."""
    copy = Path(shutil.copytree(trained, Path("runs", uuid.uuid4().hex)))
    change_record(copy, run_id=copy.name)
    return copy


def sync(server, folder, *words, **options):
    """The server's run, which must have the journal's rows and be the only one with the folder's id."""
    run_id = tl.run("sync", folder, "--uri", server.uri, *words, **options)["runs"][0]["mlflow_run_id"]
    (run,) = server.tagged("tlkit.run_id", Path(folder).name)
    assert run["run_id"] == run_id and comparable(server.rows(run_id)) == comparable(tl.rows(folder))
    return run


def new_experiment(server):
    name = servers.new_name()
    return name, server.post("experiments/create", name=name)["experiment_id"]


def test_the_experiments_id_counts_unless_a_name_is_given(mlflow_server, small, folder):
    server = mlflow_server
    (name, identity), (other_name, other) = new_experiment(server), new_experiment(server)
    env, words = {"MLFLOW_EXPERIMENT_ID": identity}, ["sync", folder, "--uri", server.uri]
    assert "no such experiment" in tl.refused(*words, env={"MLFLOW_EXPERIMENT_ID": "987654"})
    assert name in tl.refused(*words, env={**env, "MLFLOW_EXPERIMENT_NAME": other_name})
    assert sync(server, folder, env=env)["experiment_id"] == identity

    # It is kept for a later sync, as a name is; and a resumed run may name another.
    run = tl.run("train", *small, "train.steps=1", env=env, build=tl.PLAIN)["folder"]
    assert sync(server, run)["experiment_id"] == identity
    tl.run(
        "train", "--resume", run, "train.steps=2", f"mlflow.experiment={other_name}", env=env, build=tl.PLAIN
    )
    assert sync(server, run)["experiment_id"] == other


def test_a_second_sync_moves_the_run_to_the_experiment_that_it_names(mlflow_server, folder):
    server = mlflow_server
    first = sync(server, folder)
    copy = shutil.copytree(folder, Path("copy", folder.name))
    name, identity = new_experiment(server)
    moved = sync(server, folder, "--experiment", name)
    assert (moved["experiment_id"], moved["params"]) == (identity, first["params"])
    assert (server.artifacts(moved["run_id"]) / "recipe.yaml").is_file()
    assert server.run(first["run_id"])["tags"]["tlkit.replaced_by"] == moved["run_id"]

    for again in ([folder, "--experiment", name], [folder], [copy]):
        assert sync(server, *again)["run_id"] == moved["run_id"]


def test_a_deleted_run_is_named_and_each_remedy_works(mlflow_server, folder):
    server, words = mlflow_server, ["sync", folder, "--uri", mlflow_server.uri]
    name, identity = new_experiment(server)
    first = sync(server, folder, "--experiment", name)["run_id"]
    server.post("runs/delete", run_id=first)
    assert f"{first} has been deleted" in tl.refused(*words)
    server.post("runs/restore", run_id=first)
    assert sync(server, folder)["run_id"] == first
    server.post("runs/delete", run_id=first)
    assert sync(server, folder, "--again")["experiment_id"] == identity

    server.post("experiments/delete", experiment_id=identity)
    assert f"the experiment '{name}' has been deleted" in tl.refused(*words, "--again")
    last = sync(server, folder, "--experiment", servers.new_name())["run_id"]

    # A run that the server has purged is one that it does not have.
    server.post("runs/delete", run_id=last)
    state = folder / "mlflow.json"
    state.write_text(state.read_text().replace(last, uuid.uuid4().hex))
    assert sync(server, folder)["status"] == "FINISHED"


def test_different_names_stay_different_keys(mlflow_server, folder):
    accepted = ["a:b", "a_b", "a b", "météo", "mètèo", "気温", "ветер", "x/.y", "k" * 250]
    refused = ["a@b", "a+b", "a/", "a//b", "../a", "a/./b", "°C", "कि", "k" * 251, "k" * 252, "é" * 251]
    pairs = {name: str(number) for number, name in enumerate(accepted + refused)}
    change_record(folder, tags=pairs, params=pairs)
    with (folder / "metrics.jsonl").open("w") as journal:
        for name, value in pairs.items():
            print(json.dumps({"key": name, "step": 0, "value": int(value), "timestamp": 1}), file=journal)

    run = mlflow_server.run(tl.run("sync", folder, "--uri", mlflow_server.uri)["runs"][0]["mlflow_run_id"])
    metrics = {key: f"{value:.0f}" for key, value in run["metrics"].items()}
    assert run["params"] == metrics and run["tags"].items() >= metrics.items()
    assert sorted(metrics.values()) == sorted(pairs.values())
    assert metrics.keys() & pairs.keys() == set(accepted)


def test_every_letter_that_keys_keep_is_one_to_mlflow(mlflow_server, folder):
    letters = "".join(chr(code) for code in range(0x80, 0xD800))
    names = [letters[start : start + 80] for start in range(0, len(letters), 80)]
    change_record(folder, params=dict.fromkeys(names, "1"))
    assert len(sync(mlflow_server, folder)["params"]) == len(names)


def test_a_fork_downloads_from_a_server_with_a_static_prefix(mlflow_server, trained):
    """The shared server has one."""
    server = mlflow_server
    assert servers.send(server.port, "GET", "/get-artifact")[0] == 404
    parent = Path(shutil.copytree(trained, Path("parent", Path(trained).name)))
    run_id = sync(server, parent, "--checkpoint")["run_id"]
    shutil.rmtree("parent")
    words = ["train.steps=0", f"mlflow={{uri: '{server.uri}', live: false}}"]
    child = tl.run("fork", "--run-id", run_id, *words)
    assert tl.same_tensors(child["checkpoint"], Path(trained, "last.safetensors"), "model.")


SECRET = "s3cr3t"
FILES = [
    f"[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = {SECRET}",
    f"[other]\r\nmlflow_tracking_password=no\r\n[DEFAULT]\r\nMLFLOW_TRACKING_USERNAME: me too\r\n[mlflow]\r\n"
    f"# mlflow_tracking_username = no\r\nMlflow_Tracking_Password : {SECRET} 100%% #a=b:c ;d \r\n",
]


@pytest.mark.parametrize(
    ("text", "env"),
    [(FILES[0], {"MLFLOW_TRACKING_USERNAME": "you"}), (FILES[1], {"MLFLOW_TRACKING_TOKEN": "second"})],
)
def test_the_credentials_file_logs_in_and_stays_secret(mlflow_server, folder, text, env):
    settings = configparser.ConfigParser()
    settings.read_string(text)
    user = env.get("MLFLOW_TRACKING_USERNAME", settings["mlflow"]["mlflow_tracking_username"])
    login = base64.b64encode(f"{user}:{settings['mlflow']['mlflow_tracking_password']}".encode()).decode()

    def guard(request):
        return request.forward() if request.headers["Authorization"] == f"Basic {login}" else (401, b"")

    path = Path(".mlflow/credentials")
    path.parent.mkdir()
    with servers.proxy(mlflow_server, guard) as uri:
        path.write_text(text.replace(SECRET, f"{SECRET} of old"))
        refusal = tl.refused("sync", folder, "--uri", uri, env=env)
        path.write_text(text)
        result = tl.run("sync", folder, "--uri", uri, env=env)
    assert "~/.mlflow/credentials" in refusal and result["runs"][0]["rows"] > 0
    written = [refusal, json.dumps(result), *(path.read_text() for path in folder.glob("*.json"))]
    assert not any(SECRET in content or login in content for content in written)


def test_a_run_that_stopped_early_uploads_its_best_weights(mlflow_server, small):
    rising = "train={steps: 400, lr: 0.5, warmup: 400, validate_every: 2, validate_samples: 2, patience: 1}"
    parent = tl.run("train", *small, rising, "output=parent", build=tl.PLAIN)
    assert parent["stopped_early"] and parent["best"]["step"] < parent["step"]
    run_id = sync(mlflow_server, parent["folder"], "--checkpoint", build=tl.PLAIN)["run_id"]
    words = ["train.steps=0", f"mlflow={{uri: '{mlflow_server.uri}', live: false}}"]
    child = tl.run("fork", "--run-id", run_id, *words, build=tl.PLAIN)
    assert child["parent"]["path"].startswith("runs:/")
    assert tl.same_tensors(child["checkpoint"], parent["best_checkpoint"], "model.")
