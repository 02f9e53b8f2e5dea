"""Trains the small PreDiff of recipes/nowcast-small.yaml on two real events, and scores a third.

This is `make bench-nowcast-prediff`. pySTEPS runs on the same frames and starts. Then come alignment, and the
two samplers.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import peer_steps
import rain
import tlkit
from peer_steps import FRAMES


def score(folder: Path, checkpoint: str, args: argparse.Namespace) -> tuple[dict[str, float], list[str]]:
    """The plain CRPS in mm/h over the whole composite, and the starts."""
    words = [
        checkpoint,
        "--domain=fmi",
        "--names=tlkit",
        f"--members={args.members}",
        f"--every={args.every}",
    ]
    result = tlkit.run("verify", words, folder)
    dates, frames = rain.held_out()
    starts = [case["date"] for case in result["cases"]]
    peer, persistence, dry = [], [], []
    for now in map(dates.index, starts):
        truth = frames[now + rain.STRIDE :: rain.STRIDE][:FRAMES]
        context = frames[now - 2 * rain.STRIDE : now + 1 : rain.STRIDE]
        peer.append(
            rain.crps(np.nan_to_num(peer_steps.nowcast(context, args.members, km=4)), truth, frames[now])
        )
        persistence.append(rain.crps(np.broadcast_to(frames[now], (1, *truth.shape)), truth, frames[now]))
        dry.append(rain.crps(np.zeros((1, *truth.shape)), truth, frames[now]))
    if not np.isclose(np.concatenate(persistence).mean(), result["persistence_crps"], rtol=1e-3):
        sys.exit("pySTEPS was not scored on the pixels that tl-verify scored")
    for row in result["scores"]:
        lead = f"+{row['lead_minutes']:g} min" if row["lead_minutes"] else "all"
        scores = "  ".join(f"{key} {row[key]:.4f}" for key in ("plain_crps", "bias", "csi_1"))
        print(f"{row['model']:12} {lead:8} {scores}", flush=True)
    figures = {"crps": result["plain_crps"], "persistence_crps": result["persistence_crps"]}
    others = {"pysteps_crps": peer, "no_rain_crps": dry}
    return figures | {key: float(np.concatenate(parts).mean()) for key, parts in others.items()}, starts


def compare_samplers(folder: Path, checkpoint: str, starts: list[str], members: int) -> dict[str, float]:
    """On the wettest square of one tile, since the ancestral sampler would take hours on the composite."""
    square, dates = rain.write_wettest(folder / "square.nc", 32), rain.held_out()[0]
    seconds, scores = {}, {}
    for sampler in ("strided", "ancestral"):
        taken, errors = 0.0, []
        for date in starts:
            words = [checkpoint, "--input=square.nc", f"--date={date}", f"--members={members}"]
            taken += tlkit.run("nowcast", [*words, f"--sampler={sampler}", f"--output={sampler}.nc"], folder)[
                "sampling_seconds"
            ]
            values = rain.read_members(folder / f"{sampler}.nc")
            now = dates.index(date)
            errors.append(rain.crps(values, square[now + rain.STRIDE :: rain.STRIDE][:FRAMES], square[now]))
        seconds[sampler], scores[f"{sampler}_crps"] = taken, float(np.concatenate(errors).mean())
        print(f"{sampler}: CRPS {scores[f'{sampler}_crps']:.4f} in {taken:.1f} s", flush=True)
    return {**scores, "sampler_speedup": seconds["ancestral"] / seconds["strided"]}


def main() -> None:
    """Ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="of the training")
    parser.add_argument("--members", type=int, default=8)
    parser.add_argument("--every", default="30m", help="between starts")
    parser.add_argument("--checkpoint", type=Path, help="score this one, and do not train")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        checkpoint, training = (
            (str(args.checkpoint.resolve()), {})
            if args.checkpoint
            else rain.train(folder, [rain.RECIPE, rain.KNMI, rain.FMI, *args.settings])
        )
        figures, starts = score(folder, checkpoint, args)
        figures |= rain.align(folder, [checkpoint, "--domain=fmi", f"--date={starts[len(starts) // 2]}"])
        figures |= compare_samplers(folder, checkpoint, starts, args.members)
    print("Three events cannot show general skill.")
    print(json.dumps({key: round(value, 5) for key, value in {**figures, **training}.items()}))


if __name__ == "__main__":
    main()
