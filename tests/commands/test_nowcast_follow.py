"""tl-nowcast --follow, beside a producer whose files come late, in parts, out of order or not at all."""

import contextlib
import json
import shutil
import signal
from pathlib import Path

import nowcasts
import numpy as np
import pytest
import tl
import xarray as xr

pytestmark = pytest.mark.xdist_group("nowcast_follow")
QUICK = ["--sampler-steps=1", "--members=2"]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A nowcaster with a context of 4 frames, and 12 frames from noon on."""
    folder = tmp_path_factory.mktemp("follow")
    radar = nowcasts.write_radar(folder / "radar.nc", days=1, frames=12)
    trained = nowcasts.train(folder, radar, "nowcast.context=4", "stages.alignment=null", steps=1)
    return {"radar": radar, "data": xr.load_dataset(radar), "checkpoint": trained["checkpoint"]}


def deliver(data, *frames, folder="in", name="{}.nc"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for frame in frames:
        data.isel(time=[frame]).to_netcdf(f"{folder}/{name.format(frame)}")


class Follower:
    def __init__(self, process):
        self.process, self.log = process, ""

    def hear(self, text, count=1):
        """Waits until the log has had the text so many times."""

        def has_come():
            self.log = Path("log").read_text()
            assert self.process.poll() is None, self.log
            return self.log.count(text) >= count

        tl.wait_for(has_come, 60)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return json.loads(tl.finish(self.process)[0])


@contextlib.contextmanager
def following(case, *words, build=tl.PLAIN):
    with open("log", "w") as log:
        command = ["nowcast", case["checkpoint"], "--follow", "--json", *QUICK, *words]
        process = tl.start(*command, build=build, stderr=log)
    try:
        yield Follower(process)
    finally:
        process.kill()


def alone(case, date, build=tl.PLAIN):
    """The members that a single call makes from the whole archive."""
    words = [case["checkpoint"], *QUICK, "--date", date, "--output=alone.nc", "--picture=none"]
    tl.run("nowcast", *words, build=build)
    return xr.load_dataset("alone.nc").rain_rate


def test_it_follows_through_late_partial_and_missing_files(case):
    data = case["data"]
    deliver(data, 0, 1, 2, 3)
    Path("in/README.txt").write_text("Composites of the home network.\n")
    with following(case, "--input=in", "--output=out/{date}.nc", build=tl.SANITIZED) as follower:
        follower.hear("wrote       out/202006011230.nc")

        # Frame 5 overtakes frame 4, which is half written.
        deliver(data, 4, folder=".", name="whole.nc")
        Path("in/4.nc").write_bytes(Path("whole.nc").read_bytes()[:5000])
        deliver(data, 5, folder="in/new/deep")
        follower.hear("wrote       out/202006011250.nc")
        assert "in/4.nc: it is truncated" in follower.log and "12:40 filled in" in follower.log
        filled = xr.load_dataset("out/202006011250.nc")
        assert filled.attrs["filled_frames"] == "2020-06-01T12:40:00"

        shutil.copy("whole.nc", "in/4.nc")
        follower.hear("wrote       out/202006011250.nc", 2)
        whole = xr.load_dataset("out/202006011250.nc")
        assert "filled_frames" not in whole.attrs
        xr.testing.assert_equal(whole.rain_rate, alone(case, "2020-06-01T12:50", tl.SANITIZED))

        # A radar is out, and files of another grid and of a wrong year get in.
        deliver(data.where(data.x < 50), 6)
        deliver(data.isel(x=slice(20)), 7, name="other-grid.nc")
        deliver(data.assign_coords(time=data.time + np.timedelta64(200 * 365, "D")), 7, name="future.nc")
        follower.hear("wrote       out/2020060113.nc")
        assert "passed over" in follower.log.split("other-grid.nc")[0].splitlines()[-1]
        assert "future.nc has a frame at 2220" in follower.log
        assert xr.load_dataset("out/2020060113.nc").attrs["partial_frames"] == "2020-06-01T13:00:00"

        deliver(data, 11)
        follower.hear("no nowcast from 2020-06-01T13:50:00: it needs 4 frames")
        summary = follower.stop()
    assert summary["nowcasts"] == 4 and summary["latest"]["date"] == "2020-06-01T13:00:00"
    starts = ["202006011230", "202006011250", "2020060113"]
    assert {p.name for p in Path("out").iterdir()} == {
        f"{s}.{e}" for s in starts for e in ("nc", "png", "gif")
    }
    assert "README" not in follower.log


def test_a_restart_keeps_what_is_done_and_never_goes_back(case):
    words = ["--input=in/*/r?.nc", "--output=latest.nc", "--picture=none"]
    deliver(case["data"], 0, 1, 2, 3, 4, folder="in/day", name="r{}.nc")
    deliver(case["data"], 5, folder="in/day", name="not-matched.nc")
    with following(case, *words) as follower:
        follower.hear("wrote       latest.nc from 2020-06-01T12:40:00, whose frame is")
        assert follower.stop(signal.SIGINT)["nowcasts"] == 1

    written = Path("latest.nc").stat().st_mtime_ns
    Path("in/day/r4.nc").unlink()
    with following(case, *words) as follower:
        follower.hear("kept        latest.nc from 2020-06-01T12:40:00")
        assert Path("latest.nc").stat().st_mtime_ns == written
        deliver(case["data"], 4, 5, folder="staged", name="r{}.nc")
        Path("staged").rename("in/next")
        follower.hear("wrote       latest.nc from 2020-06-01T12:50:00")
        assert follower.stop()["nowcasts"] == 1


def test_what_waiting_cannot_mend_ends_it(case):
    words = ["nowcast", case["checkpoint"], "--follow", "--input=in", "--output=out/now.nc"]
    assert "does not exist" in tl.refused(*words, build=tl.PLAIN)
    data = case["data"].copy(deep=True)
    data.rain.attrs["units"] = "kg"
    deliver(data, 0, 1, 2)
    assert "would lie among" in tl.refused(*words, "--output=in/now.nc", status=2, build=tl.PLAIN)
    assert "set domains.home.stored_units" in tl.refused(*words, build=tl.PLAIN)
