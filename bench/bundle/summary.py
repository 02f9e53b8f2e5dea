"""The report in a screenful. Any part, and any of its results, may be missing."""

from collections import Counter
from typing import Any

from parts import GOOD, Json
from tracing import GROUPS

GIB = 2**30


def at(tree: Any, *path: str) -> Any:
    """The value at a path of keys, or None."""
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def figure(value: Any, unit: Any = 1) -> str:
    """A value in a unit, or the ratio of two values."""
    known = isinstance(value, int | float) and isinstance(unit, int | float) and unit != 0
    return f"{value / unit:.3g}" if known else "-"


def table(rows: list[list[str]]) -> list[str]:
    """Aligned lines, after an empty one; or none if there is only the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    return ["", *(line.rstrip() for line in lines)] if len(rows) > 1 else []


class Timings:
    """What the parts tlkit/NAME, anemoi/CASE and plan/NAME hold. A name is a case, or CASE-VARIANT."""

    def __init__(self, parts: Json, name: str, card: str) -> None:
        self.name = name
        self.tlkit = at(parts, f"tlkit/{name}", "results")
        self.anemoi = at(parts, f"anemoi/{name.partition('-')[0]}", "results")
        self.plan = at(parts, f"plan/{name}", "results")
        self.estimate = at(self.plan, "estimate", "gpus", card)


def step_table(timings: list[Timings], card: str, has_gpu: bool) -> list[str]:
    """Seconds a step, and memory."""
    rows = [["case", "tlkit s", f"{card} estimate", "data wait", "Anemoi s", "speed-up"]]
    rows[0] += ["tlkit GiB", "planned", "Anemoi GiB"]
    memory = "gpu_bytes" if has_gpu else "host_bytes"
    for t in timings:
        ours, theirs = at(t.tlkit, "step_seconds"), at(t.anemoi, "step_seconds")
        seconds = [ours, at(t.estimate, "step_seconds"), at(t.tlkit, "data_wait_seconds"), theirs]
        sizes = [at(t.tlkit, memory), at(t.plan, "peak_bytes") if has_gpu else None, at(t.anemoi, memory)]
        if any(seconds):
            cells = [*map(figure, seconds), figure(theirs, ours), *(figure(size, GIB) for size in sizes)]
            rows.append([t.name, *cells])
    return table(rows)


def kernel_table(timings: list[Timings]) -> list[str]:
    """Seconds by group of kernels: measured, estimated, and Anemoi's."""
    rows = [["seconds a step", *GROUPS, "idle"]]
    for t in timings:
        for source, results in {"tlkit": t.tlkit, "Anemoi": t.anemoi}.items():
            if not (trace := at(results, "trace")):
                continue
            cells = [figure(at(trace, "groups", group, "seconds")) for group in GROUPS]
            rows.append([f"{t.name} {source}", *cells, figure(at(trace, "idle_seconds"))])
            if source == "tlkit" and (estimated := at(t.estimate, "parts")):
                rows.append([f"{t.name} estimate", *(figure(estimated.get(g)) for g in GROUPS), "-"])
    return table(rows)


def troubles(parts: Json) -> list[str]:
    """What went wrong, with the end of each log, where a program gives its error."""
    lines = []
    for name, entry in parts.items():
        if entry["status"] not in (*GOOD, "waiting", "not run"):
            lines.append(f"{name} {entry['status']}: {entry.get('reason', '')[:200]}".removesuffix(": "))
            lines += [f"    {line[:200]}" for line in entry.get("log", []) if line.strip()][-1:]
    left_out = [name for name, entry in parts.items() if entry["status"] == "not run"]
    return [*lines, f"not run: {', '.join(left_out)}"] if left_out else lines


def summarise(parts: Json) -> list[str]:
    """From the report's entry for each part."""
    node, rates = at(parts, "node", "results"), at(parts, "rates", "results")
    gpu = at(node, "gpu")
    lines = []
    if at(node, "device"):
        device = gpu or ("No usable GPU" if node["device"] == "cuda" else "The CPU, and no GPU")
        setup = f"PyTorch {at(node, 'torch')}; {at(node, 'precision')}; models of {at(node, 'size')} size"
        lines.append(f"{device}; {setup}")
    if rates:
        products, copies = at(rates, "operations_per_second"), at(rates, "bytes_per_second")
        lines.append(
            f"Products reach {figure(products, 1e12)} TFLOP/s, and copies {figure(copies, 1e12)} TB/s"
        )

    card = "A100" if "A100" in (gpu or "") else "H100"
    names = [name.partition("/")[2] for name in parts if name.startswith(("tlkit/", "anemoi/"))]
    timings = [Timings(parts, name, card) for name in dict.fromkeys(names)]
    lines += [*step_table(timings, card, bool(gpu)), *kernel_table(timings), ""]

    counts = Counter(entry["status"] for entry in parts.values())
    return [
        *lines,
        *troubles(parts),
        ", ".join(f"{count} {status}" for status, count in counts.most_common()),
    ]
