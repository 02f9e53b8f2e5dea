"""Datasets and checkpoints at addresses, on MinIO and on web servers, whose replies a proxy spoils."""

import base64
import bz2
import collections
import email.utils
import gzip
import os
import shutil
import ssl
import subprocess
import threading
import time
import zipfile
from pathlib import Path

import buckets
import numpy as np
import pytest
import tl
import xarray as xr
import zarr
from buckets import Reply


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The same weather as a Zarr group, zipped, as a folder of files, and as an Anemoi dataset."""
    folder = tmp_path_factory.mktemp("served")
    times = np.datetime64("2024-03-01T00", "ns") + np.arange(12) * np.timedelta64(6, "h")
    values = np.random.default_rng(0).normal(1e5, 300, (12, 40, 50)).astype("f4")
    axes = {"time": times, "latitude": np.arange(60.0, 20, -1), "longitude": np.arange(50.0)}
    data = xr.Dataset({"msl": (tuple(axes), values)}, axes)
    data.to_zarr(folder / "cf.zarr", encoding={"msl": {"chunks": (1, 40, 50), "compressor": None}})
    (folder / "a b&c=1/later").mkdir(parents=True)
    data.isel(time=slice(6)).to_netcdf(folder / "a b&c=1/0.nc")
    packed = bz2.compress(data.isel(time=slice(6, 12)).to_netcdf(format="NETCDF3_64BIT"))
    (folder / "a b&c=1/later/1.nc.bz2").write_bytes(packed)
    with zipfile.ZipFile(folder / "cf.zarr.zip", "w") as archive:
        for i, file in enumerate(sorted((folder / "cf.zarr").rglob("*"))):
            archive.write(
                file, file.relative_to(folder), zipfile.ZIP_DEFLATED if i % 2 else zipfile.ZIP_STORED
            )
    (folder / "view.yaml").write_text("dataset: ./cf.zarr.zip\nselect: [msl]")
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return folder, values


@pytest.fixture(scope="module")
def s3(files):
    with buckets.minio() as server:
        server.call("PUT", "/data")
        server.upload(files[0], "/data")
        for name in ("last.ckpt", "global.zarr", "regional.zarr"):
            server.upload(tl.ODD / name, f"/data/odd/{name}")
        yield server


def settings(url, keys=None, **more):
    return {"AWS_ENDPOINT_URL": url, "TL_CACHE_DIR": os.path.abspath("cache"), **(keys or {}), **more}


def values_at(path, env, jobs=1):
    shutil.rmtree("out.zarr", ignore_errors=True)
    tl.run("dataset", "create", path, "--output", "out.zarr", "--jobs", jobs, build=tl.PLAIN, env=env)
    return zarr.open("out.zarr/data", mode="r")[:].reshape(-1, 40, 50)


def refusal(path, env):
    return tl.refused("dataset", "create", path, "--output", "bad.zarr", "--jobs", 1, build=tl.PLAIN, env=env)


def cached():
    return [file for file in Path("cache").glob("*/*") if file.name != "state"]


@pytest.mark.parametrize("name", ["cf.zarr/", "a b&c=1", "a*/[0l]*", "view.yaml"])
def test_each_kind_of_data_is_read_from_s3_and_from_a_web_server(s3, files, name):
    env = settings(s3.url, s3.keys)
    np.testing.assert_array_equal(values_at(f"s3://data/{name}", env, jobs=2), files[1])
    with buckets.web_server(files[0]) as url:
        np.testing.assert_array_equal(values_at(f"{url}/{name}", env), files[1])


def test_shards_and_grib_give_the_values_of_their_local_copies(s3):
    for source, variable in [
        (tl.ROOT / "tests/data/zarr3", "shards"),
        (tl.shared("data/reports/cosmo_tri13_2t.grib"), "2t"),
    ]:
        s3.upload(source, f"/data/more/{source.name}")
        words = ["--variables", variable, "--jobs", 1, "--overwrite", "--output"]
        tl.run("dataset", "create", source, *words, "here.zarr", build=tl.PLAIN)
        address = f"s3://data/more/{source.name}"
        tl.run(
            "dataset", "create", address, *words, "there.zarr", build=tl.PLAIN, env=settings(s3.url, s3.keys)
        )
        np.testing.assert_array_equal(zarr.open("there.zarr/data")[:], zarr.open("here.zarr/data")[:])


def test_keys_come_from_profiles_and_may_be_temporary_or_absent(s3, files):
    key_id, secret, token = s3.temporary_keys()
    Path(".aws").mkdir()
    Path(".aws/credentials").write_text(
        f"\ufeff[default]\r\naws_access_key_id=wrong\r\naws_secret_access_key=wrong\r\n# [old]\r\n[work]\r\n"
        f"AWS_ACCESS_KEY_ID = {key_id}\r\naws_secret_access_key = {secret}\r\naws_session_token = {token}\r\n"
    )
    Path(".aws/config").write_text(
        f"[profile work]\nservices = own\n[services own]\ns3 =\n  endpoint_url = {s3.url}/\n"
        f"[profile role]\nrole_arn = arn:aws:iam::1:role/x\n"
    )
    # The profile's endpoint counts only without the variable. Should it be missed, this region makes no host.
    env = settings("", AWS_PROFILE="work", AWS_REGION="not_a_region")
    np.testing.assert_array_equal(values_at("s3://data/cf.zarr.zip", env), files[1])

    assert "HTTP 403 InvalidAccessKeyId" in refusal(
        "s3://data/cf.zarr", settings(s3.url, TL_REMOTE_ATTEMPTS="1")
    )
    assert "export-credentials" in refusal("s3://data/cf.zarr", settings(s3.url, AWS_PROFILE="role"))
    assert "NoSuchBucket" in refusal("s3://other/cf.zarr", settings(s3.url, s3.keys))
    assert "does not exist" in refusal("s3://data/other.zarr", settings(s3.url, s3.keys))

    s3.call("PUT", "/public")
    s3.upload(files[0] / "cf.zarr", "/public/cf.zarr")
    s3.publish("public")
    env = settings(s3.url, AWS_NO_SIGN_REQUEST="YES")
    np.testing.assert_array_equal(values_at("s3://public/cf.zarr", env), files[1])


def spoil(request, fault):
    if fault == "hang up":
        return None
    if fault.isdigit():
        return Reply(int(fault), {}, b"no")
    reply = request.forward(without=["Range"] if fault == "ignore the range" else [])
    if fault == "delay":
        time.sleep(0.1)
    if fault.startswith("truncate"):
        reply.sent = len(reply.body) // 2
    if fault == "truncate without a length":
        reply.headers["Content-Length"] = None
    if fault == "shorten":
        reply.body = reply.body[: len(reply.body) // 2]
    return reply


FAULTS = [
    "hang up",
    "503",
    "429",
    "404",
    "delay",
    "truncate",
    "truncate without a length",
    "shorten",
    "ignore the range",
]


@pytest.mark.parametrize("name", ["cf.zarr", "cf.zarr.zip", "a b&c=1"])
def test_a_faulty_server_costs_only_time(s3, files, name):
    """Every second request fails, but none twice in a row. An error's own body is not cut."""
    faults, spoiled = collections.deque(FAULTS), set()

    def decide(request):
        asked = (request.path, request.headers["Range"])
        if asked in spoiled or request.forward().status >= 300:
            spoiled.discard(asked)
            return request.forward()
        spoiled.add(asked)
        faults.rotate()
        return spoil(request, faults[0])

    with buckets.proxy(s3.url, decide) as url:
        np.testing.assert_array_equal(values_at(f"s3://data/{name}", settings(url, s3.keys)), files[1])


@pytest.mark.parametrize("fault", ["403", "404", "500", "hang up", "stall", "another part"])
def test_a_chunk_that_does_not_come_is_never_taken_for_absent(s3, fault):
    """The array's fill value is NaN, which would stand for an absent chunk."""

    def decide(request):
        if not request.path.endswith("msl/7.0.0"):
            return request.forward()
        if fault == "stall":
            return time.sleep(30)
        if fault == "another part":
            return Reply(206, request.forward().headers | {"Content-Range": "bytes 4-7999/8000"}, bytes(7996))
        return spoil(request, fault)

    with buckets.proxy(s3.url, decide) as url:
        env = settings(url, s3.keys, TL_REMOTE_ATTEMPTS="1", TL_REMOTE_TIMEOUT="1")
        words = ["--variable", "msl", "--date", "2024-03-02T18", "--at=50,5"]
        found = tl.refused("inspect", "s3://data/cf.zarr", *words, build=tl.PLAIN, env=env)
    assert "cannot fetch s3://data/cf.zarr/msl/7.0.0" in found


@pytest.mark.parametrize("change", ["replaced in mid-reply", "written after the opening", "removed"])
def test_a_change_under_the_reader_is_an_error(s3, change):
    asked = []

    def decide(request):
        reply = request.forward()
        if request.path.endswith("msl/.zarray") and asked and change == "removed":
            return Reply(404, {}, b"<Code>NoSuchKey</Code>")
        if not request.path.endswith("msl/7.0.0"):
            return reply
        asked.append(request.headers["Range"])
        if change == "removed":
            return Reply(404, {}, b"<Code>NoSuchKey</Code>")
        if change == "written after the opening":
            reply.headers["Last-Modified"] = email.utils.formatdate(time.time() + 9, usegmt=True)
        elif len(asked) == 1:
            reply.sent = 4000
        else:
            reply.headers["Etag"] = '"other"'
        return reply

    with buckets.proxy(s3.url, decide) as url:
        words = ["--variable", "msl", "--date", "2024-03-02T18", "--at=50,5"]
        found = tl.refused("inspect", "s3://data/cf.zarr", *words, build=tl.PLAIN, env=settings(url, s3.keys))
    assert "has changed" in found
    assert change != "replaced in mid-reply" or asked[1] == "bytes=4000-7999"


def test_the_cache_is_private_bounded_checked_and_never_stale(s3, files):
    sent = []

    def note(request):
        sent.append(request.path)
        return request.forward()

    s3.upload(files[0] / "a b&c=1/0.nc", "/data/live/0.nc")
    with buckets.proxy(s3.url, note) as url:
        env = settings(url, s3.keys)
        values_at("s3://data/live", env)
        sent.clear()
        np.testing.assert_array_equal(values_at("s3://data/live", env), files[1][:6])
        assert not [path for path in sent if "0.nc" in path]
    assert all(path.stat().st_mode & 0o077 == 0 for path in Path("cache").rglob("*"))

    for file in cached():
        times = file.stat()
        file.write_bytes(file.read_bytes()[:-2000] + bytes(2000))
        os.utime(file, (times.st_atime, times.st_mtime))
    env = settings(s3.url, s3.keys)
    np.testing.assert_array_equal(values_at("s3://data/live", env), files[1][:6])
    s3.upload(files[0] / "a b&c=1/later/1.nc.bz2", "/data/live/0.nc")
    np.testing.assert_array_equal(values_at("s3://data/live", env), files[1][6:])

    for name in ("cf.zarr", "a b&c=1"):
        found = values_at(f"s3://data/{name}", env | {"TL_CACHE_SIZE": "24KiB"}, jobs=3)
        np.testing.assert_array_equal(found, files[1])
        assert sum(file.stat().st_size for file in cached()) <= 24 << 10
    next(Path("cache").iterdir()).chmod(0o755)
    assert "only you may use" in refusal("s3://data/live", env)


def test_a_login_stays_with_its_server_and_tls_is_verified(files):
    subject = [
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        "key.pem",
        "-out",
        "ca.pem",
    ]
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subprocess.run(
        [buckets.servers.BIN / "openssl", "req", "-x509", *new_key, *subject], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("ca.pem", "key.pem")
    elsewhere = []

    def note(request):
        elsewhere.append(f"{request.path} {request.headers}")
        request.path = "/cf.zarr.zip"
        return request.forward()

    def redirect(request):
        login = request.headers["Authorization"] or ""
        if login != "Basic " + base64.b64encode(b"me:p@ss").decode() and not login.startswith("AWS4"):
            return Reply(401, {})
        return Reply(302, {"Location": f"{web if 'plain' in request.path else other}/moved"})

    with (
        buckets.web_server(files[0]) as web,
        buckets.proxy(web, note, tls) as other,
        buckets.proxy(web, redirect, tls) as url,
    ):
        env = settings(url, CURL_CA_BUNDLE="ca.pem", TL_REMOTE_ATTEMPTS="1")
        with_login = url.replace("://", "://me:p%40ss@")
        assert "CURL_CA_BUNDLE" in refusal(f"{with_login}/a.zip", settings(url))
        assert "HTTP 401" in refusal(f"{url}/a.zip", env)
        assert "without TLS" in refusal(f"{with_login}/plain.zip", env)
        np.testing.assert_array_equal(values_at(f"{with_login}/a.zip?sig=hidden", env), files[1])
        Path(".netrc").write_text("default login me password p@ss\n")
        np.testing.assert_array_equal(values_at(f"{url}/b.zip", env), files[1])
        keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_SESSION_TOKEN": "hidden"}
        np.testing.assert_array_equal(
            values_at("s3://data/c.zip", settings(url, keys, AWS_CA_BUNDLE="ca.pem")), files[1]
        )
    assert elsewhere and not [text for text in elsewhere if "hidden" in text or "Authorization" in text]


def test_a_query_that_chooses_the_object_keeps_two_apart(files):
    def choose(request):
        request.path = "/a%20b&c=1/" + request.path.partition("file=")[2]
        return request.forward()

    with buckets.web_server(files[0]) as web, buckets.proxy(web, choose) as url:
        both = f"['{url}/get?file=0.nc', '{url}/get?file=later/1.nc.bz2']"
        np.testing.assert_array_equal(values_at(both, settings("none")), files[1])


def test_a_run_on_signed_addresses_keeps_no_secret_and_resumes_and_forks(s3, odd):
    shutil.make_archive("regional", "zip", tl.ODD / "regional.zarr")
    s3.upload("regional.zip", "/data/odd/regional.zip")
    base, region = (s3.url + s3.signed(f"/data/odd/{name}") for name in ("last.ckpt", "regional.zip"))
    Path("recipe.yaml").write_text(
        f"global: s3://data/odd/global.zarr\ndomains.sea.dataset: {{dataset: '{region}'}}"
    )
    train = [
        "train={steps: 2, batch: 1, checkpoint_every: 1, compare_samples: 0}",
        "train.lr=1e-3",
        "train.rollout=1",
    ]
    env = settings(s3.url, s3.keys)
    results = [tl.run("warmstart", base, "recipe.yaml", *train, "output=kept", build=tl.PLAIN, env=env)]
    local = tl.run("warmstart", *odd, *train, build=tl.PLAIN)
    assert tl.same_tensors(results[0]["checkpoint"], local["checkpoint"], "model")

    folder = Path(results[0]["checkpoint"]).parent
    parent = ["--run-id", folder.name, "--search", "kept"]
    assert "TL_ADDRESSES" in tl.refused("fork", *parent, "train.steps=1", build=tl.PLAIN, env=env)
    again = env | {"TL_ADDRESSES": f"{base} {region}"}
    results.append(tl.run("train", "--resume", folder, "train.steps=3", build=tl.PLAIN, env=again))
    words = [f"domains.sea.dataset={region}", "train.steps=1", "output=kept"]
    results.append(tl.run("fork", *parent, *words, build=tl.PLAIN, env=env))
    results.append(tl.run("export", folder, "--output", "kept/out.ckpt", build=tl.PLAIN, env=again))
    results.append(tl.run("inspect", base, build=tl.PLAIN, env=env))
    results.append(tl.refused("inspect", base + "0", build=tl.PLAIN, env=env))

    written = [file for name in ("kept", "cache") for file in Path(name).rglob("*") if file.is_file()]
    for content in [str(results).encode(), *(file.read_bytes() for file in written)]:
        for secret in (buckets.SECRET, buckets.KEY_ID, base[-64:], region[-64:]):
            assert secret.encode() not in content


def test_ranks_share_the_cache_and_fetch_samples_ahead(s3, planet, small):
    chunks, lock, running = collections.Counter(), threading.Lock(), [0]

    def count(request):
        is_chunk = "/global.zarr/data/" in request.path and request.path.endswith(".0.0.0")
        with lock:
            chunks[request.path] += is_chunk
            running.append(running[-1] + is_chunk)
        time.sleep(0.05 * is_chunk)
        with lock:
            running.append(running[-1] - is_chunk)
        return request.forward()

    s3.upload(planet / "global.zarr", "/data/planet/global.zarr")
    words = [*small, "global=s3://data/planet/global.zarr", "train.steps=2"]
    with buckets.proxy(s3.url, count) as url:
        tl.run("train", *words, ranks=2, build=tl.PLAIN, env=settings(url, s3.keys))
    # Each rank may have to ask for a chunk's version itself.
    assert max(running) > 2 and 1 <= max(chunks.values()) <= 2


def test_radar_under_a_prefix(s3):
    frames = sorted(tl.shared("data/radar-knmi").glob("*.h5"))[:2]
    s3.upload(frames[0], "/data/radar/0.h5")
    s3.call("PUT", "/data/radar/1.h5.gz", gzip.compress(frames[1].read_bytes(), 1))
    s3.call("PUT", "/data/radar/README", b"Two composites.")
    local = tl.run("inspect", frames[1], "--pixels", "400:420,380", build=tl.PLAIN)
    words = ["--pixels", "400:420,380", "--date", local["date"]]
    remote = tl.run("inspect", "s3://data/radar", *words, build=tl.PLAIN, env=settings(s3.url, s3.keys))
    assert remote["values"] == local["values"]


def test_nothing_is_written_to_an_address():
    words = ["dataset", "create", f"{{dataset: {tl.ODD}/global.zarr}}", "--output", "s3://data/out.zarr"]
    assert "only reads" in tl.refused(*words, status=2, build=tl.PLAIN)
    assert "s3cr" not in tl.refused(
        "inspect", f"s3://id:{buckets.SECRET}@data/a.zarr", status=2, build=tl.PLAIN
    )
    assert not list(Path().iterdir())
