"""What a run keeps when it fails, diverges, stops early or is taken back, and that its messages lead on."""

import hashlib
import json
import os
import pty
import re
import shlex
import shutil
import signal
from pathlib import Path

import faults
import nowcasts
import numpy as np
import pytest
import tl

pytestmark = pytest.mark.xdist_group("lost_work")
VALIDATION = "val_multi_dataset_loss_epoch"
ENDLESS = "train={steps: 1000000, validate_samples: 2}"


def plain(*words, **options):
    return tl.run(*words, **{"build": tl.PLAIN, **options})


def start(*words, **options):
    return tl.start(*words, "--json", **{"build": tl.PLAIN, **options})


def failure(process):
    return json.loads(tl.finish(process, 1)[0])


def follow(message, *more, **options):
    """Runs the command that a message ends with."""
    command, *words = shlex.split(message.rsplit("run: ", 1)[1])
    return plain(command.removeprefix("tl-"), *words, *more, **options)


def steps_done(folder):
    return Path(folder, "metrics.jsonl").read_text().count('"lr-AdamW"')


def once_training(steps=1):
    """The folder of the one run, when that has taken some steps."""
    folder = tl.wait_for(lambda: next(Path().glob("runs/[!.]*"), None))
    tl.wait_for(lambda: steps_done(folder) >= steps)
    return folder


def digests(folder):
    return {hashlib.sha256(path.read_bytes()).digest() for path in Path(folder).glob("**/*.safetensors")}


def starts_from(run, weights):
    return tl.same_tensors(Path(run["folder"], "step-000000.safetensors"), weights, "model.")


@pytest.fixture(scope="module")
def base(small, tmp_path_factory):
    """A model with skill."""
    return plain("train", *small, "train={steps: 200, lr: 1e-2}", f"output={tmp_path_factory.mktemp('base')}")


@pytest.fixture
def tune(base, small):
    return [base["checkpoint"], small[-2], "train={batch: 2, warmup: 2, validate_samples: 2}"]


def test_the_main_job_at_a_rate_of_three_tenths_fails_and_keeps_its_sound_weights():
    words = ["train={lr: 0.3, keep_last: 1, checkpoint_every: 20, validate_samples: 4, validate_rollout: 1}"]
    out, log = tl.finish(start("warmstart", *faults.era5(*words)), 1)
    result = json.loads(out)
    assert result["diverged"] and "has diverged" in result["error"] and "the best so far" not in log
    (_, before), *_, (_, after) = tl.curve(result["folder"], VALIDATION)
    assert after > 1.5 * before

    report = plain("inspect", result["folder"])
    assert (report["status"], report["step"], report["validation"]["loss"]) == ("FAILED", 0, before)
    assert follow(result["error"], "train.steps=1")["validation"]["loss"] == pytest.approx(before)


def test_keep_last_spares_the_last_sound_checkpoint(tune):
    rising = "train={steps: 40, warmup: 40, lr: 1, checkpoint_every: 1, keep_last: 1}"
    result = failure(start("warmstart", *tune, rising, ranks=2))
    folder = Path(result["folder"])
    report = plain("inspect", folder)
    assert result["diverged"] and 0 < result["step"] == report["step"] < 30 and report["probe"]["sound"]
    assert plain("inspect", folder / "abandoned/1/last.safetensors")["step"] == 40 == steps_done(folder)
    assert starts_from(follow(result["error"], "train.steps=1", "train.keep_last=2"), result["checkpoint"])


@pytest.mark.parametrize("more", ["train.lr=1e30", "train={lr: 3, steps: 8}"])
def test_a_short_run_that_blows_up_fails(tune, more):
    words = ["train={steps: 6, checkpoint_every: 1, keep_last: 1}", more]
    result = failure(start("warmstart", *tune, *words, build=tl.SANITIZED))
    assert result["diverged"] and tl.same_tensors(result["checkpoint"], tune[0], "model.")
    assert follow(result["error"])["finished"]


def test_a_stage_that_diverges_ends_its_job(tune):
    stages = "stages={hot: {train: {steps: 8, lr: 3}}, next: {train: {steps: 1}}}"
    result = failure(start("warmstart", *tune, stages))
    assert list(Path("runs").iterdir()) == [Path("runs", result["run_id"])]
    assert follow(result["error"])["finished"]


@pytest.mark.parametrize(
    "more",
    [
        ["train={steps: 3, lr: 3e-3, warmup: 0}"],
        ["train={steps: 40, lr: 3e-3, batch: 1}"],
        ["train={steps: 32, lr: 3e-3, rollout: 4, rollout_start: 1}"],
        ["train={steps: 32, lr: 3e-3}", "ensemble.members=2"],
    ],
)
def test_a_rough_but_healthy_run_is_left_alone(tune, more):
    result = plain("warmstart", *tune, *more)
    assert result["finished"] and result["gradient_spikes"] == 0 and result["weights"] == result["checkpoint"]


def test_the_base_is_validated_before_the_first_step(base, tune):
    result = plain("warmstart", *tune, "train={steps: 2, lr: 0, validate_samples: 0}")
    assert tl.curve(result["folder"], VALIDATION)[0] == (0, pytest.approx(base["validation"]["loss"]))
    assert result["best"]["step"] == 0 and "no better than before training" in result["log"]


def test_after_early_stopping_a_folder_stands_for_its_best_weights(small):
    rising = "train={steps: 400, lr: 0.5, warmup: 400, validate_every: 2, patience: 2, keep_last: 1}"
    job = plain(
        "train", *small, f"stages={{first: {{{rising.replace('=', ': ')}}}, next: {{train.steps: 0}}}}"
    )
    folder = Path("runs", job["stages"]["first"])
    best = folder / "best.safetensors"
    step, _ = min(tl.curve(folder, VALIDATION), key=lambda row: row[1])
    assert 0 < step == plain("inspect", best)["step"] == steps_done(folder) - 4

    assert starts_from(job, best) and starts_from(plain("warmstart", folder, "train.steps=0"), best)
    fork = ["fork", "--run-id", folder.name, "train.steps=0"]
    assert starts_from(plain(*fork), best)
    assert starts_from(plain(*fork, "--step=last"), folder / "last.safetensors")
    one, other = (tl.forecast(path, date="2001-01-07", build=tl.PLAIN) for path in (folder, best))
    assert all(np.array_equal(one[name], other[name]) for name in one)


def test_going_back_to_a_step_destroys_nothing(small):
    first = plain("train", *small, "train={steps: 12, checkpoint_every: 4, validate_every: 4, keep_last: 9}")
    folder = Path(first["folder"])
    before, old_rows = digests(folder), tl.rows(folder)
    shutil.copy(folder / "best.safetensors", "best.safetensors")
    assert first["best"]["step"] == 12

    second = tl.run("train", "--resume", folder, "--step=4", "train.steps=5")
    assert digests(folder) >= before and second["best"]["step"] == 12
    assert max(row["step"] for row in tl.rows(folder)) == 5
    moved = (folder / "abandoned/1/metrics-1.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in moved] == [row for row in old_rows if row["step"] > 4]
    message = tl.refused("train", "--resume", folder, "--step=best", build=tl.PLAIN)
    assert starts_from(follow(message, "train.steps=0"), "best.safetensors")

    # Once the run has done better, its best is its own again.
    third = plain("train", "--resume", folder, "train={steps: 40, keep_last: 1}")
    assert third["best"]["loss"] < first["best"]["loss"]
    assert plain("inspect", folder / "best.safetensors")["step"] == third["best"]["step"]
    assert hashlib.sha256(Path("best.safetensors").read_bytes()).digest() in digests(folder / "abandoned")


@pytest.mark.parametrize(("date", "ranks"), [(25, 1), (9, 2)])
def test_data_that_goes_bad_in_mid_run_loses_no_step(planet, small, date, ranks):
    """Date 25 is validated on, and date 9 is trained on."""
    data = tl.copy_dataset(planet / "region.zarr", "region.zarr")["data"]
    words = [*small, "domains.alps.dataset=region.zarr", ENDLESS, "train={validate_every: 25, warmup: 1000}"]
    process = start("train", *words, ranks=ranks)
    folder = once_training()
    sound = data[date]
    data[date] = np.full_like(sound, np.nan)
    result = failure(process)
    assert not result["diverged"] and "The run is saved" in result["error"]
    assert result["step"] == steps_done(folder) == plain("inspect", folder)["step"] > 0
    assert date == 9 or result["step"] % 25 == 0

    assert plain("fork", "--run-id", folder.name, "train={steps: 1, validate_samples: 0}")["finished"]
    data[date] = sound
    # During the warm-up, the rate does not depend on the number of steps.
    steps = f"train.steps={result['step'] + 2}"
    resumed, unbroken = (
        follow(result["error"], steps, ranks=ranks),
        plain("train", *words, steps, ranks=ranks),
    )
    assert tl.same_tensors(resumed["checkpoint"], unbroken["checkpoint"])


def test_a_run_that_meets_too_much_damage_goes_on_with_each_remedy(planet, small):
    """The probe would like the samples of dates 3 and 9, and must not change when those are mended."""
    data = tl.copy_dataset(planet / "region.zarr", "region.zarr")["data"]
    for date in (3, 9, 15):
        data[date, 0, 0, 3] = np.nan
    words = [*small, "domains.alps.dataset=region.zarr", "train={steps: 20, validate_samples: 1}"]
    result = failure(start("train", *words))
    assert result["step"] == steps_done(result["folder"]) > 0
    probed = plain("inspect", result["folder"])["probed_samples"]

    named = re.findall(r"data\.\w+=\w+", result["error"])
    assert len(named) == 2
    for number, remedy in enumerate([*named, f"domains.alps.dataset={planet}/region.zarr"]):
        copy = shutil.copytree(result["folder"], f"copy{number}")
        assert plain("train", "--resume", copy, remedy)["finished"]
        assert plain("inspect", copy)["probed_samples"] == probed


def test_a_terminal_that_closes_saves_the_run(small):
    terminal, line = pty.openpty()
    name = os.ttyname(line)

    def take_terminal():
        os.setsid()
        os.close(os.open(name, os.O_RDWR))

    process = start("train", *small, ENDLESS, stdout=line, stderr=line, preexec_fn=take_terminal)
    os.close(line)
    folder = once_training(3)
    os.close(terminal)
    process.wait(timeout=300)
    report = plain("inspect", folder)
    assert (report["status"], report["step"]) == ("KILLED", steps_done(folder))


def test_under_nohup_a_hangup_changes_nothing(small):
    process = start("train", *small, ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    folder = once_training()
    process.send_signal(signal.SIGHUP)
    once_training(steps_done(folder) + 10)
    process.terminate()
    assert json.loads(tl.finish(process)[0])["step"] == steps_done(folder)


def test_a_spike_is_scaled_down_alike_on_all_ranks_and_on_resuming(planet, tune):
    region = faults.Copy(planet / "region.zarr")
    region["2t"][23] += 30000
    words = [*tune, "train={steps: 33, lr: 1e-3, checkpoint_every: 8, keep_last: 9}"]
    clean = plain("warmstart", *words)
    words += [f"domains.alps.dataset={region.save(statistics=False)}", "data.check_dates=false"]
    one, two = (plain("warmstart", *words, ranks=ranks) for ranks in (1, 2))

    spikes = tl.curve(one["folder"], "gradient_spikes")
    assert spikes == tl.curve(two["folder"], "gradient_spikes") and one["gradient_spikes"] == len(spikes) > 0
    assert one["log"].count("\nspike ") == len(spikes)
    moments = (tl.tensors(run["checkpoint"], "optimiser.square").values() for run in (one, clean))
    spiked, usual = (sum(values.sum() for values in squares) for squares in moments)
    assert spiked < 3 * usual

    shutil.copy(one["checkpoint"], "whole.safetensors")
    plain("train", "--resume", one["folder"], "--step=8")
    assert tl.same_tensors(one["checkpoint"], "whole.safetensors")


@pytest.fixture
def vae():
    """The words of a run on a folder of radar files."""
    Path("radar").mkdir()
    nowcasts.write_radar("radar/a.nc")
    return [*nowcasts.TINY, "domains.home.dataset=radar", nowcasts.HELD_OUT, "train={batch: 2, lr: 3e-3}"]


def test_a_nowcaster_refuses_other_frames_on_resuming(vae):
    first = plain("train", *vae, "train={steps: 2, validate_samples: 8}", ranks=2)
    resume = ["train", "--resume", first["folder"], "train.steps=3"]
    shutil.copytree("radar", "moved")
    nowcasts.write_radar("radar/a.nc", seed=1)
    assert "it has other values at 2020-06-01" in tl.refused(*resume, build=tl.PLAIN)
    nowcasts.write_radar("radar/a.nc", missing=[(2, 3)])
    assert "it has no frame at 2020-06-03T12:30" in tl.refused(*resume, build=tl.PLAIN)

    assert plain("fork", "--run-id", first["run_id"], "train.steps=1")["finished"]
    assert tl.run(*resume, "domains.home.dataset=moved")["step"] == 3
    assert "frames_read" not in plain("inspect", first["folder"])


def test_a_nowcaster_validates_on_the_same_frames_when_its_data_has_grown(vae):
    first = plain("train", *vae, "train={steps: 1, lr: 0}", "split.validate=[2020-06-03,2020-06-09]")
    nowcasts.write_radar("radar/a.nc", days=4)
    longer = plain("train", "--resume", first["folder"], "train.steps=2")
    assert longer["validation"] == {**first["validation"], "step": 2}


@pytest.mark.parametrize("chunks", [None, (40, 16, 16)])
def test_a_nowcaster_notices_other_frames_in_mid_run_although_it_caches_them(chunks):
    """The later frames of a day are dry in both files, and HDF5 keeps the chunks that it has read."""
    words = [*nowcasts.TINY, "domains.home.dataset=radar", "train={steps: 1000000, batch: 1, lr: 1e-3}"]
    shape = {"rows": 16, "columns": 16, "days": 50, "frames": 40, "chunks": chunks}
    Path("radar").mkdir()
    nowcasts.write_radar("radar/a.nc", **shape)
    original = Path("radar/a.nc").read_bytes()
    other = Path(nowcasts.write_radar("other.nc", **shape, seed=1)).read_bytes()

    process = start("train", *words)
    folder = once_training()
    process.send_signal(signal.SIGSTOP)
    with Path("radar/a.nc").open("r+b") as file:
        file.write(other)
    process.send_signal(signal.SIGCONT)
    result = failure(process)
    assert "is not the data that the run began with" in result["error"]
    assert result["step"] == steps_done(folder)

    Path("radar/a.nc").write_bytes(original)
    assert follow(result["error"], f"train.steps={result['step'] + 1}")["finished"]


def test_a_nowcaster_that_diverges_keeps_its_sound_weights(vae):
    sound = plain("train", *vae, "train={steps: 40, validate_samples: 2}")
    words = ["nowcast.part=vae", "train={steps: 32, batch: 1, lr: 3, checkpoint_every: 8, keep_last: 1}"]
    result = failure(start("warmstart", sound["checkpoint"], *words))
    assert result["diverged"] and tl.same_tensors(result["checkpoint"], sound["checkpoint"], "model.vae")
    assert follow(result["error"], "train.steps=1")["finished"]
