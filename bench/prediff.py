"""Compares PreDiff's networks and a guided step with the public implementation (`make bench-prediff`).

The public networks are built at the paper's size with random weights, and saved as state dictionaries that
tlkit's unit test imports and runs. With --fixtures, writes the small cases of tests/data/prediff instead.
"""

import argparse
import contextlib
import importlib
import io
import json
import math
import os
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import pytorch_lightning
import tlkit
import torch
from omegaconf import OmegaConf

Case = dict[str, Any]
FIXTURES = tlkit.ROOT / "tests" / "data" / "prediff"
TOLERANCE = 1e-4
STEPS = [731, 12]  # of the two samples


def public_code(source: Path) -> SimpleNamespace:
    """Its classes and released settings, without the packages that only its training needs."""
    sys.path.insert(0, str(source / "src"))
    taming = ModuleType("prediff.taming")
    taming.__path__ = [str(source / "src" / "prediff" / "taming")]
    sys.modules["prediff.taming"] = taming
    sys.modules["lightning"] = mock.Mock(pytorch=pytorch_lightning)
    sys.modules["lightning.pytorch"] = pytorch_lightning
    sys.modules["lightning.pytorch.utilities.rank_zero"] = pytorch_lightning.utilities.rank_zero
    sys.modules["diffusers.models.autoencoder_kl"] = mock.Mock()

    def module(name: str) -> Any:
        return importlib.import_module(f"prediff.{name}")

    settings = source / "scripts" / "prediff" / "sevirlr" / "prediff_sevirlr_v1.yaml"
    return SimpleNamespace(
        vae=module("taming.autoencoder_kl").AutoencoderKL,
        gan=module("taming.losses.model"),
        unet=module("models.cuboid_transformer.cuboid_transformer_unet").CuboidTransformerUNet,
        alignment=module("diffusion.knowledge_alignment.sevir").SEVIRAvgIntensityAlignment,
        diffusion=module("diffusion.latent_diffusion"),
        settings=OmegaConf.to_container(OmegaConf.load(settings).model),
    )


def uniform(name: str, *shape: int) -> torch.Tensor:
    """In [-1, 1): SplitMix64 from the name's CRC-32, as the unit test computes it."""
    z = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(zlib.crc32(name.encode()))
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return torch.from_numpy((z >> np.uint64(11)) * 2.0**-52 - 1).float().reshape(shape)


def randomise(network: Any) -> None:
    """No layer stays zero, and activations keep their size."""
    for name, parameter in network.named_parameters():
        values = uniform(name, *parameter.shape)
        if parameter.dim() > 1:
            parameter.data = values * math.sqrt(3 / parameter[0].numel())
        else:
            parameter.data = values * 0.25 + float(name.endswith("weight"))


def latent_shape(case: Case, frames: str) -> list[int]:
    side = case["crop"] >> (len(case["widths"]) - 1)
    return [case[frames], side, side, case["latent_channels"]]


def unet_settings(case: Case, kind: str) -> dict[str, Any]:
    size = case[kind]
    return {
        "base_units": size["channels"],
        "depth": [size["depth"]] * 2,
        "num_heads": size["heads"],
        "block_attn_patterns": size["pattern"],
    }


def build(code: SimpleNamespace, case: Case) -> dict[str, Any]:
    """The case's networks, as the public code starts them."""
    networks: dict[str, Any] = {}
    if "groups" in case:
        levels = len(case["widths"])
        networks["vae"] = code.vae(
            in_channels=1,
            out_channels=1,
            down_block_types=["DownEncoderBlock2D"] * levels,
            up_block_types=["UpDecoderBlock2D"] * levels,
            block_out_channels=case["widths"],
            layers_per_block=case["blocks"],
            latent_channels=case["latent_channels"],
            norm_num_groups=case["groups"],
        )
    if "discriminator_channels" in case:
        gan = code.gan.NLayerDiscriminator(1, case["discriminator_channels"], 3 if case["crop"] >= 24 else 2)
        gan.apply(code.gan.weights_init)
        for i, layer in enumerate(gan.main):
            if isinstance(layer, torch.nn.BatchNorm2d):
                gan.main[i] = torch.nn.GroupNorm(1, layer.num_features)
                gan.main[i].weight = layer.weight
        networks["discriminator"] = gan
    if "denoiser" in case:
        known = code.unet.__init__.__code__.co_varnames
        released = {key: value for key, value in code.settings["latent_model"].items() if key in known}
        shapes = {"input_shape": latent_shape(case, "context"), "target_shape": latent_shape(case, "frames")}
        networks["denoiser"] = code.unet(**{**released, **unet_settings(case, "denoiser"), **shapes})
    if "alignment" in case:
        shapes = {"input_shape": latent_shape(case, "frames"), "out_len": case["frames"]}
        settings = {**code.settings["align"]["model_args"], **unet_settings(case, "alignment"), **shapes}
        networks["alignment"] = code.alignment(model_args=settings).model
    return {kind: network.eval() for kind, network in networks.items()}


def guided_step(code: SimpleNamespace, case: Case, networks: dict[str, Any]) -> torch.Tensor:
    """One sample at a time, since the public guidance takes its norm over the batch."""
    with contextlib.redirect_stdout(sys.stderr):
        diffusion = code.diffusion.LatentDiffusion(
            networks["denoiser"], use_ema=False, first_stage_model=torch.nn.Identity()
        )
    guide = code.alignment.__new__(code.alignment)
    guide.model, guide.guide_scale, guide.alignment_type = networks["alignment"], 50.0, "avg_x"
    diffusion.set_alignment(guide.get_mean_shift)
    target = {"avg_x_gt": torch.full((1, 1), 0.3)}
    noisy, noise = (
        uniform(name, case["samples"], *latent_shape(case, "frames")) for name in ("noisy", "noise")
    )
    context, step = uniform("context", 1, *latent_shape(case, "context")), torch.tensor(STEPS[:1])
    results = []
    for one, its_noise in zip(noisy.split(1), noise.split(1), strict=True):
        with mock.patch.object(code.diffusion, "noise_like", return_value=its_noise):
            results.append(
                diffusion.p_sample(one, context, step, use_alignment=True, alignment_kwargs=target)
            )
    return torch.cat(results)


def formulas(case: Case, networks: dict[str, Any]) -> dict[str, tuple[str, torch.Tensor, Callable[..., Any]]]:
    """Each function's network and input. Channels are last."""
    n, steps = case["samples"], torch.tensor(STEPS[: case["samples"]])
    frames = uniform("frames", n, case["crop"], case["crop"])
    noisy = uniform("noisy", n, *latent_shape(case, "frames"))
    context = uniform("context", n, *latent_shape(case, "context"))

    def encode(x: torch.Tensor) -> torch.Tensor:
        posterior = networks["vae"].encode(x[:, None])
        return torch.cat([posterior.mean, posterior.logvar], 1).movedim(1, -1)

    latents = uniform("latents", n, *noisy.shape[2:])
    return {
        "encode": ("vae", frames, encode),
        "decode": ("vae", latents, lambda x: networks["vae"].decode(x.movedim(-1, 1).contiguous())),
        "discriminate": ("discriminator", frames, lambda x: networks["discriminator"](x[:, None])),
        "denoise": ("denoiser", noisy, lambda x: networks["denoiser"](x, steps, context)),
        "align": ("alignment", noisy, lambda x: networks["alignment"](x, steps)),
    }


def evaluate(code: SimpleNamespace, case: Case, networks: dict[str, Any]) -> dict[str, Any]:
    """Outputs, gradients of inputs, and one random projection of each parameter's gradient, by name."""

    def thinned(values: torch.Tensor) -> Any:
        return values.detach().flatten()[:: -(-values.numel() // case["values"])].numpy().copy()

    arrays = {}
    for name, (kind, x, formula) in formulas(case, networks).items():
        if kind not in networks:
            continue
        x = x.clone().requires_grad_()
        y = formula(x)
        (y * uniform("cotangent", *y.shape)).sum().backward()
        arrays[f"{name}.output"], arrays[f"{name}.input"] = thinned(y), thinned(x.grad)
        reached = sorted((key, p.grad) for key, p in networks[kind].named_parameters() if p.grad is not None)
        sums = [(gradient.double() * uniform("probe", *gradient.shape)).sum() for _, gradient in reached]
        arrays[f"{name}.parameters"] = torch.stack(sums).float().numpy()
        networks[kind].zero_grad()
    if "denoiser" in networks and "alignment" in networks:
        arrays["step.output"] = thinned(guided_step(code, case, networks))
    return arrays


def starts(networks: dict[str, Any]) -> dict[str, Any]:
    """The mean and the root mean square about it of each parameter's initial values, by name."""
    return {
        f"{kind}.starts": np.array(
            [(p.mean().item(), p.std(correction=0).item()) for _, p in sorted(network.named_parameters())],
            np.float32,
        )
        for kind, network in networks.items()
    }


def write_cases(code: SimpleNamespace, cases: list[Case], folder: Path) -> None:
    arrays = {}
    for case in cases:
        torch.manual_seed(0)
        networks = build(code, case)
        found = starts(networks) if case.get("starts") else {}
        for kind, network in networks.items():
            randomise(network)
            if case.get("imported") and kind != "discriminator":
                torch.save(network.state_dict(), folder / f"{kind}.pt")
        found.update(evaluate(code, case, networks))
        arrays.update({f"{case['name']}.{name}": values for name, values in found.items()})
    np.savez_compressed(folder / "expected.npz", **arrays)
    (folder / "cases.json").write_text("[\n" + ",\n".join(json.dumps(case) for case in cases) + "\n]\n")


def unet(channels: int, depth: int = 1, heads: int = 2, pattern: str = "axial") -> dict[str, Any]:
    return {"channels": channels, "depth": depth, "heads": heads, "pattern": pattern}


def small_cases() -> list[Case]:
    """Five frames of 7 x 7 cells are a multiple of no cuboid, and 4 x 4 at the second level are of some."""
    common = {"samples": 2, "values": 199, "context": 2, "frames": 3, "latent_channels": 3}
    vae = {"crop": 24, "widths": [8, 16, 16], "blocks": 2, "groups": 4, "discriminator_channels": 4}
    cases: list[Case] = [
        {"name": "all", **vae, "denoiser": unet(32, 2, 4), "alignment": unet(32), "starts": True},
        {
            "name": "narrow",
            "crop": 16,
            "widths": [4, 4, 4],
            "discriminator_channels": 4,
            "alignment": unet(4),
        },
    ]
    patterns = "full divided_st video_swin_2x4 video_swin_4x2 spatial_lg_4 axial_space_dilate_2"
    cases += [{"name": p, "crop": 7, "widths": [4], "denoiser": unet(6, pattern=p)} for p in patterns.split()]
    return [{**common, **case} for case in cases]


def write_small_dictionaries(code: SimpleNamespace, folder: Path) -> None:
    """To keep the files small, all weights are views of one storage that counts from 0."""
    case = {"context": 2, "frames": 3, "crop": 12, "widths": [2, 4], "blocks": 2, "groups": 2}
    case |= {"latent_channels": 3, "denoiser": unet(4, 2), "alignment": unet(2, 1, 1, "video_swin_2x2")}
    storage = torch.arange(2000.0)
    for kind, network in build(code, case).items():
        state = {
            name: storage[len(name) :][: x.numel()].view(x.shape) if x.is_floating_point() else x
            for name, x in network.state_dict().items()
        }
        if kind == "alignment":  # as Lightning saves it
            state = {f"torch_nn_module.{name}": x for name, x in state.items()}
            state = {"epoch": 3, "state_dict": {"betas": storage[:9], **state}}
        plain = io.BytesIO()
        torch.save(state, plain)
        with zipfile.ZipFile(plain) as old, zipfile.ZipFile(folder / f"{kind}.pt", "w") as new:
            for name in old.namelist():
                new.writestr(zipfile.ZipInfo(name), old.read(name), zipfile.ZIP_DEFLATED)


def paper_case() -> Case:
    vae = {"widths": [128, 256, 512, 512], "blocks": 2, "groups": 32, "latent_channels": 64}
    networks = {"denoiser": unet(256, 4, 4), "alignment": unet(128, 1, 4), "discriminator_channels": 64}
    checks = {"samples": 1, "values": 1 << 30, "starts": True, "imported": True}
    return {"name": "paper", "context": 7, "frames": 6, "crop": 128, **vae, **networks, **checks}


def main() -> None:
    """Ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--source", type=Path, required=True, help="a checkout of gaozhihan/PreDiff at 0703a61"
    )
    parser.add_argument("--fixtures", action="store_true")
    parser.add_argument("--keep", type=Path, help="leave the state dictionaries in this folder")
    args = parser.parse_args()
    code = public_code(args.source.resolve())
    if args.fixtures:
        FIXTURES.mkdir(exist_ok=True)
        write_cases(code, small_cases(), FIXTURES)
        write_small_dictionaries(code, FIXTURES)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        write_cases(code, [paper_case()], folder)
        test = tlkit.ROOT / "build" / "tests" / "tlkit_test_prediff"
        done = subprocess.run(
            [test], env={**os.environ, "TL_PREDIFF_CASES": str(folder)}, stdout=subprocess.PIPE, text=True
        )
    print(done.stdout, end="")
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("paper.")]
    errors = {name.removeprefix("paper."): float(error) for name, error in rows}
    agree = done.returncode == 0 and "step.output" in errors and max(errors.values()) <= TOLERANCE
    print(json.dumps({"agree": agree, "tolerance": TOLERANCE, "errors": errors}))
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
