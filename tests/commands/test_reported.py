"""Every file that tlkit once misread or refused, as the reference data's reports/cases.json lists them."""

import json
import re
import shlex

import pytest
import tl


def listed_cases():
    folder = tl.reference_folder()
    return json.loads((folder / "data/reports/cases.json").read_text()) if folder else []


def extremes_at_screen_level(result):
    found = {entry["original_names"][0]: entry for entry in result["variables"]}
    assert [(name, e["name"], e.get("process"), e.get("period")) for name, e in sorted(found.items())] == [
        ("air_temperature", "2t", None, None),
        ("air_temperature_0", "2t_maximum", "maximum", "1h"),
        ("air_temperature_1", "2t_minimum", "minimum", "1h"),
    ]
    assert result["last"] == "2022-09-21T05:00:00" and not result["missing_dates"]


def only_z(result):
    assert [entry["name"] for entry in result["variables"]] == ["z"]


def half_a_cell_apart(result):
    """Staggered winds are brought to the other variables' points, so the files form a dataset after all."""
    names = {entry["name"] for entry in result["variables"]} & set(re.split(r"[ ,;:]+", result["staggered"]))
    assert result["kind"] == "dataset" and len(names) == 2 and "half a cell" in result["staggered"]


def asks_for_the_grid_file(result):
    assert "TL_GRID_PATH" in result["no_dataset"]


def lists_the_formats(message):
    assert all(name in message for name in ("GRIB", "netCDF", "Zarr")) and "not a checkpoint" not in message


def naming(cause):
    def check(message):
        assert cause in message

    return check


# By kind or by file: the checks of what is expected in a sentence, and of the messages of what is refused.
SENTENCES = {
    "iris-second-time-axis": extremes_at_screen_level,
    "meps-height0-name": only_z,
    "staggered-grid-message": half_a_cell_apart,
    "icon-grid": asks_for_the_grid_file,
}
REFUSALS = {
    "hourly-sum-taken-for-6h": naming("data.accumulated_over"),
    "stretched-grid-misplaced": naming("its stretching"),
    "inconsistent-header-misplaced": naming("is inconsistent"),
    "radolan_ry.bin": lists_the_formats,
}


@pytest.mark.parametrize("case", listed_cases(), ids=lambda case: f"{case['kind']}-{case['file']}")
def test_a_reported_file_gives_its_value_or_names_the_cause(case, tmp_path):
    for file in tl.shared("data/reports").iterdir():
        (tmp_path / file.name).symlink_to(file)
    refusal = REFUSALS.get(case["kind"], REFUSALS.get(case["file"]))
    assert not refusal or case.get("may_refuse") or "an error" in case["expect"]

    for line in case["run"]:
        command, *words = shlex.split(line.format(out=".").removeprefix("tl-").removesuffix(" --json"))
        words = [next(tmp_path.glob(word)) if word.endswith("/*") else word for word in words]
        if refusal and line == case["run"][-1]:
            refusal(tl.refused(command, *words, build=tl.PLAIN))
            return
        result = tl.run(command, *words, build=tl.PLAIN)

    if isinstance(case["expect"], str):
        SENTENCES[case["kind"]](result)
    else:
        expected = pytest.approx(case["expect"], abs=case.get("tolerance", 0))
        assert {key: result.get(key) for key in case["expect"]} == expected
