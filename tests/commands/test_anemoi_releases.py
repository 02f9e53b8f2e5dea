"""A checkpoint of any release gives Anemoi's forecast and loss, or a refusal that names the cause."""

import pytest
import tl
from anemoi_files import INFERENCE, TRAINING, Case, as_run

AGREE = [
    "0.19-edge_order",
    "0.19-edge_pre_mlp",
    "0.19-gnn",
    "0.19-gnn_processor",
    "0.5-bounds",
    "0.5-eps",
    "0.5-lam_rollout",
    "0.8-lam_rollout",
    "0.19-lam_rollout",
    "0.5-stretched",
    "0.11-ens0",
    "0.11-noskip",
    "0.11-transformer",
    "0.12-gt",
    "0.12-transformer",
    "0.15-truncated",
    "0.19-level_group",
    "0.19-qkrms",
    "0.19-rename",
    "0.19-rescale_forcing",
    "0.19-trim_edge",
    "0.19-reweight_outside",
    "0.19-silu",
    "0.19-target",
    "0.19-tendency",
]
# These forecast from the inference checkpoint, and do not train from the other.
FORECAST_ONLY = {
    "0.19-dropout": "dropout_p is 0.1",
}
REFUSED = {
    "0.15-noskip": "latent_skip",
}
# These need the noise that Anemoi drew, which tests/unit/test_parity.c gives them.
WITH_NOISE = ["0.8-ens", "0.8-ens_truncated", "0.9-ens", "0.11-ens"]
CASES = [*AGREE, *FORECAST_ONLY, *REFUSED]


def test_every_case_is_listed():
    found = {path.parent.name for path in tl.shared("anemoi/releases").glob("*/case.json")}
    assert found == {*CASES, *WITH_NOISE}


@pytest.mark.parametrize("name", WITH_NOISE)
def test_an_ensemble_has_about_anemois_loss_with_other_noise(name):
    case = Case(name)
    run = tl.run("warmstart", case.folder / TRAINING, *case.data, *case.one_step, build=tl.PLAIN)
    assert tl.curve(run["folder"])[0][1] == pytest.approx(case.expected["loss"], rel=0.01)


@pytest.mark.parametrize("name", CASES)
def test_a_case_is_right_or_refused_by_name(name):
    case = Case(name)
    inference, fork = case.folder / INFERENCE, [*as_run(case.folder / TRAINING), *case.data]
    if name in REFUSED:
        words = [inference, *case.data, *case.forecast_options]
        assert REFUSED[name] in tl.refused("forecast", *words, build=tl.PLAIN)
    else:
        case.check_forecast(inference)

    if name in AGREE:
        case.check_loss("fork", *fork)
    else:
        cause = {**FORECAST_ONLY, **REFUSED}[name]
        assert cause in tl.refused("fork", *fork, *case.one_step, build=tl.PLAIN)


@pytest.mark.parametrize("name", ["0.5-bounds", "0.11-noskip", "0.19-rescale_forcing"])
def test_either_checkpoint_serves_either_purpose(name):
    case = Case(name)
    case.check_forecast(case.folder / TRAINING)
    case.check_loss("warmstart", case.folder / INFERENCE, *case.data)


def test_a_truncated_model_trains_from_its_inference_checkpoint():
    case = Case("0.15-truncated")
    case.check_loss("warmstart", case.folder / INFERENCE, *case.data)


def test_a_model_with_dropout_trains_once_the_user_accepts_that_there_is_none():
    case = Case("0.19-dropout")
    words = [case.folder / TRAINING, *case.data, *case.one_step, "loss.function=mse"]
    assert tl.run("warmstart", *words, build=tl.PLAIN)["finished"]


def test_a_trimmed_model_runs_on_trimmed_data_and_moves_to_another_region():
    case, regional = Case("0.19-trim_edge"), tl.shared("anemoi/data/regional.zarr")
    inner = [24 * row + column for row in range(2, 18) for column in range(2, 22)]
    tl.select(regional, "trimmed.zarr", points=inner).attrs["field_shape"] = [16, 20]
    trimmed = "domains.region.dataset=trimmed.zarr"
    case.check_forecast(case.folder / INFERENCE, trimmed)
    case.check_loss("warmstart", case.folder / TRAINING, *case.data, trimmed)

    words = [
        case.folder / TRAINING,
        *case.data,
        f"domains.region.dataset={{dataset: {regional}}}",
        "train.steps=0",
    ]
    assert "480 of them in region" in tl.run("warmstart", *words, build=tl.PLAIN)["log"]

    tl.copy_dataset(regional, "other.zarr")["longitudes"][:] += 0.3
    words = [case.folder / TRAINING, *case.data, "domains.region.dataset=other.zarr", "train.steps=0"]
    log = tl.run("warmstart", *words, build=tl.PLAIN)["log"]
    assert "480 of them in region" in log and "the checkpoint's trim_edge does not apply to" in log
