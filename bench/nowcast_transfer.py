"""Compares a warm start from KNMI to FMI with training on FMI from scratch (`make bench-nowcast-transfer`).

Both train the VAE and the denoiser for the same steps on FMI's earlier event, and are scored on the later.
"""

import argparse
import json
import tempfile
from pathlib import Path

import rain
import tlkit


def settings(vae: int, denoiser: int) -> list[str]:
    """The small recipe without its alignment."""
    steps = [f"stages.vae.train.steps={vae}", f"stages.denoiser.train.steps={denoiser}"]
    return [rain.RECIPE, "stages.alignment=null", *steps]


def main() -> None:
    """Ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-steps", type=int, default=800, help="of each part, on KNMI")
    parser.add_argument("--steps", type=int, default=200, help="of each part, on FMI")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        on_knmi = [*settings(args.base_steps, args.base_steps), rain.KNMI, "domains.fmi=null", "split=null"]
        on_fmi = [*settings(args.steps, args.steps), rain.FMI, "domains.knmi=null"]
        runs = {"base": tlkit.run("train", on_knmi, folder)["checkpoint"]}
        runs["warm"] = tlkit.run("warmstart", [runs["base"], *on_fmi], folder)["checkpoint"]
        runs["scratch"] = tlkit.run("train", on_fmi, folder)["checkpoint"]
        rain.write_wettest(folder / "square.nc", 80)
        words = [*runs.values(), "domains.fmi.dataset=square.nc", "split.validate=2017-05-09"]
        result = tlkit.run(
            "verify", [*words, f"--names={','.join(runs)}", "--members=8", "--every=30m"], folder
        )
    print(
        json.dumps(
            {
                f"{row['model']}_crps": round(row["plain_crps"], 4)
                for row in result["scores"]
                if not row["lead_minutes"]
            }
        )
    )


if __name__ == "__main__":
    main()
