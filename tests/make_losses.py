"""Writes tests/data/losses with Anemoi's own losses.

    .peer/bin/python tests/make_losses.py          the fixtures
    .peer/bin/python tests/make_losses.py all      also trains every case below, and holds build/bin to each

spectra.npz has values and gradients of the losses on spectra, for fields that a formula gives. The
checkpoints come from the real trainers. expected.json has the loss of one sample and its gradient's norm.
"""

import json
import lzma
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "bench"), str(ROOT / "tests" / "commands")]
import loss_data  # noqa: E402
import releases  # noqa: E402
import synthetic  # noqa: E402

OUT, WORK = ROOT / "tests" / "data" / "losses", ROOT / "build" / "losses"
COMMITTED = ["global", "stretched", "gaps"]
LOSSES, SCALERS = "anemoi.training.losses.", "anemoi.training.losses.scalers."
VARIABLES = ["pressure_level", "general_variable"]
USUAL = [*VARIABLES, "node_weights"]
NORMALISER = {
    "_target_": "anemoi.models.preprocessing.normalizer.InputNormalizer",
    "config": {"default": "mean-std"},
}
REGION = {"x_dim": 14, "y_dim": 12}


def loss(name, scalers=None, **arguments):
    return {"_target_": LOSSES + name, **({} if scalers is None else {"scalers": scalers}), **arguments}


def combined(weights, *losses, **arguments):
    return loss("combined.CombinedLoss", losses=list(losses), loss_weights=weights, **arguments)


def scaler(name, **arguments):
    return {"_target_": SCALERS + name, **arguments}


def case(release, training_loss, scalers=None, settings=None, **members):
    """From anemoi-models 0.12, the config has losses and scalers by dataset."""
    where = ".datasets.data" if int(release[2:]) >= 12 else ""
    given = {f"training.training_loss{where}": training_loss, **(settings or {})}
    given |= {f"training.scalers{where}.{name}": value for name, value in (scalers or {}).items()}
    data = {"globe": "../../data/global.zarr", "region": "../../data/regional.zarr"}
    return releases.Case(release, settings=given, gradients=True, provenance=True, **(data | members))


def stretched_ensemble(release, *arguments, **members):
    choices = ["model=graphtransformer_ens", "training=ensemble", "training/scalers=stretched"]
    settings = {"system.hardware.num_gpus_per_ensemble": 1, "training.ensemble_size_per_device": 3}
    settings |= {"training.scalers.datasets.data.node_weights.weight_frac_of_total": 0.3}
    return case(release, *arguments, settings=settings, config="stretched", choices=choices, **members)


def cases():
    sphere = {"transform": "octahedral_sht", "nlat": 16}
    to_target = {"predicted_variables": ["tp", "2t"], "target_variables": ["cp", "2t"]}
    roles = {"data.datasets.data.target": ["cp"], "data.datasets.data.diagnostic": ["tp"]}
    imputer = {"_target_": "anemoi.models.preprocessing.imputer.ConstantImputer"}
    imputer["config"] = {"default": "none", 0: ["q_100"]}
    imputer = {"imputer": imputer, "normalizer": NORMALISER}
    old_crps = loss("kcrps.AlmostFairKernelCRPS", USUAL, alpha=0.9)
    old_fixed = [loss("mse.WeightedMSELoss", scalars=["variable"]), loss("mae.WeightedMAELoss", scalars=[])]
    return {
        "global": case(
            "0.19",
            combined(
                [0.7, 0.02, 3, 0.5],
                loss("MSELoss", [*USUAL, "stdev_tendency"]),
                loss("SpectralAMSELoss", [*VARIABLES, "modes"], **sphere),
                loss("HuberLoss", ["node_weights"], delta=0.3, **to_target),
                loss("LogCoshLoss", ["node_weights", "var_tendency", "no_wind"]),
            ),
            {
                "modes": scaler("SpectralDimensionScaler", n_spectral_modes=4, spectral_dims=8),
                "no_wind": scaler("VariableMaskingLossScaler", variables=["10u", "10v"], invert=False),
            },
            roles,
            rollout=2,
        ),
        "stretched": stretched_ensemble(
            "0.19",
            combined(
                [1, 0.1, 2],
                loss("CRPS", USUAL),
                loss("SpectralCRPSLoss", [*VARIABLES, "modes"], transform="fft2d", **REGION)
                | {"subgrid": [0, 168], "apply_filter": True},
                loss("MSELoss", [*USUAL, "limited_area_mask"], predicted_variables=["2t", "t_850"]),
            ),
            {"modes": scaler("SpectralDimensionScaler", n_spectral_modes=168)},
            rollout=2,
        ),
        "gaps": case(
            "0.19",
            combined(
                [1, 0.5, 0.01],
                loss("MSELoss", [*USUAL, "nan_mask_weights", "stdev_tendency"]),
                loss("MAELoss", USUAL),
                loss("PowerSpectrumLoss", [], predicted_variables=["q_100"], **sphere),
            ),
            settings={"data.datasets.data.processors": imputer},
            globe="../../data/gaps.zarr",
            rollout=2,
        ),
        "power": case("0.19", loss("PowerSpectrumLoss", [], truncation=5, **sphere)),
        "every_scaler": case("0.19", loss("MAELoss", ["*", "!nan_mask_weights"])),
        "unscaled": case("0.19", combined(None, loss("MAELoss", []), loss("RMSELoss"), scalers=USUAL)),
        "crps_on_sphere": case(
            "0.19",
            loss("SpectralCRPSLoss", [], coefficient_magnitude=True, **sphere),
            config="ensemble_crps",
        ),
        "0.16-amse": case("0.16", loss("SpectralAMSELoss", USUAL, **sphere)),
        "0.14-kernel": case(
            "0.14",
            combined([1, 2], old_crps, loss("kcrps.KernelCRPS", ["*"], fair=False), scalers=USUAL),
            config="ensemble_crps",
        ),
        "0.14-fft": stretched_ensemble(
            "0.14",
            combined(
                [1, 0.01],
                old_crps,
                loss("SpectralCRPSLoss", USUAL, nodes_slice=[0, 168], **REGION),
                scalers=USUAL,
            ),
        ),
        "0.9-kernel": case(
            "0.9",
            combined(
                [1, 2],
                old_crps,
                loss("kcrps.AlmostFairKernelCRPS", ["node_weights", "var_tendency"]),
                scalers=[*USUAL, "stdev_tendency"],
                alpha=0.5,
            ),
            config="ensemble_crps",
        ),
        "0.9-tendency": case("0.9", loss("MSELoss", [*USUAL, "var_tendency"])),
        "0.9-filtering": case(
            "0.9",
            loss(
                "filtering.FilteringLossWrapper",
                USUAL,
                loss=loss("MSELoss"),
                predicted_variables=["2t"],
                target_variables=["10v"],
            ),
        ),
        "0.5-combined": case("0.5", combined([1, 0.5], *old_fixed, scalars=["variable"])),
    }


def fields(count, points, phase):
    """[field, point]. tests/unit/test_losses.c has the same formula."""
    index = np.arange(count * points, dtype=np.int64) + phase
    return (
        ((index * index * 7919 + index * 104729) % 2003 / 1001.5 - 1)
        .reshape(count, points)
        .astype(np.float32)
    )


def write_spectra():
    import torch
    from anemoi.training import losses

    sys.path.append(str(releases.install("torch-dct", "0.1.6")))
    sphere, grid = {"transform": "octahedral_sht", "nlat": 8}, synthetic.octahedral(4)
    examples = {
        "crps_fft_odd": (losses.SpectralCRPSLoss(x_dim=9, y_dim=7, alpha=0.95), 3, 63),
        "crps_fft_lowpass": (losses.SpectralCRPSLoss(x_dim=20, y_dim=10, apply_filter=True), 2, 200),
        "crps_fft_magnitude": (losses.SpectralCRPSLoss(x_dim=6, y_dim=8, coefficient_magnitude=True), 2, 48),
        "crps_dct": (losses.SpectralCRPSLoss("dct2d", x_dim=9, y_dim=7), 2, 63),
        "crps_sht": (losses.SpectralCRPSLoss(alpha=0.5, **sphere), 3, 208),
        "amse_sht": (losses.SpectralAMSELoss(**sphere), 1, 208),
        "amse_sht_8": (losses.SpectralAMSELoss(truncation=8, **sphere), 2, 208),
        "power_sht": (losses.PowerSpectrumLoss(**sphere), 1, 208),
    }
    found = {"latitudes": grid.latitudes, "longitudes": grid.longitudes}
    for name, (function, members, points) in examples.items():
        forecasts = torch.tensor(fields(2 * members, points, 0), requires_grad=True)  # of two outputs
        target = torch.tensor(fields(2, points, 5000))
        value = function(forecasts.view(1, 1, members, 2, points).mT, target.view(1, 1, 1, 2, points).mT)
        value.backward()
        found |= {name: value.detach().numpy().reshape(1), f"{name}_gradient": forecasts.grad.numpy()}
    np.savez(OUT / "spectra.npz", **found)


def expected_of(folder):
    numbers, about = np.load(folder / "expected.npz"), json.loads((folder / "case.json").read_text())
    squares = sum(np.sum(numbers[key].astype(float) ** 2) for key in numbers if key.startswith("grad/"))
    return {
        "loss": float(numbers["loss"]),
        "gradient_norm": float(np.sqrt(squares)),
        "dates": numbers["loss_dates"].tolist(),
        "rollout": about["rollout"],
        "globe": Path(about["settings"][0]).name,
        "has_region": len(about["settings"]) > 1,
    }


def compare(folder, checkpoint):
    expected = expected_of(folder)
    with tempfile.TemporaryDirectory() as runs:
        words = [
            ROOT / "build/bin/tl-warmstart",
            folder / checkpoint,
            *loss_data.one_step(WORK / "data", expected),
        ]
        run = subprocess.run([*words, f"output={runs}"], capture_output=True, text=True, check=False)
        if run.returncode != 0:
            return run.stderr.strip().splitlines()[-1]
        ours = loss_data.first_step(next(Path(runs).iterdir()))
    return ", ".join(f"{key} {abs(ours[key] / expected[key] - 1):.0e}" for key in ("loss", "gradient_norm"))


def main():
    everything = sys.argv[1:] == ["all"]
    chosen = {name: members for name, members in cases().items() if everything or name in COMMITTED}
    for name in COMMITTED:
        chosen[name].provenance = False
    loss_data.write(WORK / "data")
    failed = releases.make(chosen, WORK / "cases")

    if everything:
        for name in sorted(chosen.keys() - failed):
            for checkpoint in ("last.ckpt", "inference-last.ckpt"):
                print(f"{name:16} {checkpoint:20} {compare(WORK / 'cases' / name, checkpoint)}")
        return

    OUT.mkdir(exist_ok=True)
    for name in COMMITTED:
        content = (WORK / "cases" / name / "inference-last.ckpt").read_bytes()
        (OUT / f"{name}.ckpt.xz").write_bytes(lzma.compress(content))
    expected = {name: expected_of(WORK / "cases" / name) for name in COMMITTED}
    (OUT / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    write_spectra()


if __name__ == "__main__":
    main()
