"""Takes one training step of AEMET's full case on the CPU in fp32, within 20 GiB (`make bench-iberia`).

The data is synthetic, at the sizes in datasets/. The process is ended once the step is in its journal, since
saving would first try the weights on a forecast, which takes a quarter as long again.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import synthetic
import tlkit

MODEL = [
    "model={channels: 1024, heads: 16, layers: 16}",
    "graph={mesh_level: 5, encoder_neighbours: 12}",
    "domains.iberia.mesh_level=10",
    "variables.set=[MLPP-47]",
]
REAL = ["global=global.zarr", "domains.iberia.dataset=iberia.zarr"]
LIMIT = 20 * 2**30


def mlpp47() -> list[str]:
    """The names in datasets/mlpp-47.yaml."""
    text = (tlkit.ROOT / "datasets/mlpp-47.yaml").read_text()
    return text.partition("[")[2].partition("]")[0].replace(",", " ").split()


def take_step(folder: Path, settings: list[str]) -> tuple[dict[str, float], int]:
    """The journal's values at step 1, and the peak resident bytes."""
    child = subprocess.Popen([tlkit.BIN / "tl-train", *settings], cwd=folder, env=tlkit.environment())
    try:
        while child.poll() is None:
            time.sleep(1)
            values = {
                row["key"]: row["value"] for run in folder.glob("runs/[!.]*") for row in tlkit.rows(run)
            }
            if "throughput/samples_per_second" in values:
                status = Path(f"/proc/{child.pid}/status").read_text()
                return values, int(status.partition("VmHWM:")[2].split()[0]) * 1024
        sys.exit("tl-train ended before its step")
    finally:
        child.kill()
        child.wait()


def main() -> None:
    """Ends with one line of JSON, and fails if a limit is not kept."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        region = synthetic.rotated_box(40, -4.5, 864, 1152, 2.5 / 111.2)
        synthetic.write_dataset(folder / "iberia.zarr", region, mlpp47(), 3)
        synthetic.write_dataset(folder / "global.zarr", synthetic.octahedral(96), mlpp47(), 3)
        settings = [*REAL, *MODEL, "train={steps: 1, batch: 1}", "device=cpu", f"train.memory_limit={LIMIT}B"]
        planned = tlkit.run("plan", settings, folder)
        on_gpu = ["device=cuda", "precision=bf16", "train.rollout=4", "train.memory_limit=40GB"]
        gpu = tlkit.run("plan", [*settings, *on_gpu], folder)
        values, peak = take_step(folder, settings)
    result = {
        "peak_gib": round(peak / 2**30, 2),
        "planned_gib": round(planned["peak_bytes"] / 2**30, 2),
        "minutes": round(1 / values["throughput/samples_per_second"] / 60, 1),
        "operations": planned["operations"],
        "loss": values["train_multi_dataset_loss_step"],
        "gradient_norm": values["gradient_norm"],
        "gpu_rollout_4_planned_gb": round(gpu["peak_bytes"] / 1e9, 1),
        "gpu_rollout_4_plan": gpu["plan"],
    }
    print(json.dumps(result))
    sys.exit(0 if peak <= LIMIT and gpu["fits"] else 1)


if __name__ == "__main__":
    main()
