"""tl-graph, from the datasets to a saved stretched graph."""

from pathlib import Path

import tlkit

from . import Bench, Trial, ours, require, theirs

MARGIN_KM = 11
# The command anemoi-graphs. It needs sqlite3, which after torch may find too old a C++ library.
ANEMOI_GRAPHS = "import sqlite3; from anemoi.graphs.__main__ import main; main()"


def write_anemoi_recipe(path: Path, datasets: dict[str, Path], levels: tuple[int, int]) -> None:
    """The graph of Anemoi's stretched preset, without the attributes that tlkit's graph lacks."""
    import peer
    from omegaconf import OmegaConf

    builder = "graph.nodes.hidden.node_builder"
    settings = {
        "system.input.dataset": str(datasets["regional"]),
        "system.input.forcing_dataset": str(datasets["global"]),
        f"{builder}.global_resolution": levels[0],
        f"{builder}.lam_resolution": levels[1],
        f"{builder}.margin_radius_km": MARGIN_KM,
    }
    graph = peer.configure(settings, []).graph
    del graph.attributes.nodes.boundary_mask, graph.attributes.nodes.lam_area_weight
    OmegaConf.save(graph, path, resolve=True)


def compare(our_folder: Path, their_folder: Path | None) -> None:
    """The graphs may differ where two neighbours are equally near, and at the rim of the region."""
    words = ["graph.safetensors", *([f"--compare={their_folder}/graph.pt"] if their_folder else [])]
    (graph,) = tlkit.run("graph", words, our_folder)["graphs"]
    require(graph["decoder_edges"] == 3 * graph["points"], "three edges to each point")
    for name, counts in graph.get("comparison", {}).items():
        if name != "same":
            require(counts["new"] + counts["dropped"] < counts["kept"] / 100, f"Anemoi's {name}: {counts}")


def stretched(bench: Bench, globe: int, shape: tuple[int, int], km: float, levels: tuple[int, int]) -> Trial:
    """On the octahedral grid O<globe>, with a region of so many rows and columns."""
    import synthetic

    datasets = {
        "global": bench.once(
            "global.zarr", lambda path: synthetic.write_dataset(path, synthetic.octahedral(globe), ["2t"], 2)
        ),
        "regional": bench.once(
            "regional.zarr",
            lambda path: synthetic.write_dataset(
                path, synthetic.rotated_box(63, 15, *shape, km / 111.2), ["2t"], 2
            ),
        ),
    }
    recipe = bench.once("graph.yaml", lambda path: write_anemoi_recipe(path, datasets, levels))
    region = f"{{dataset: {datasets['regional']}, mesh_level: {levels[1]}, margin_km: {MARGIN_KM}}}"
    settings = [f"global={datasets['global']}", f"domains.region={region}", f"graph.mesh_level={levels[0]}"]
    return Trial(
        input=f"O{globe} and {shape[0] * shape[1]:,} points, levels {levels[0]} and {levels[1]}",
        ours=ours("graph", *settings, f"threads={bench.threads}", "--output=graph.safetensors"),
        theirs=theirs("python", "-c", ANEMOI_GRAPHS, "create", recipe, "graph.pt", "--no-description"),
        peer="anemoi-graphs",
        check=compare,
    )


def build(bench: Bench) -> Trial:
    """O364 has as many points as N320."""
    if bench.large:
        return stretched(bench, 364, (530, 670), 3.5, (6, 9))
    return stretched(bench, 40, (61, 83), 25, (4, 6))


CASES = {"graph": build}
