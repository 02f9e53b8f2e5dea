"""The 18 published Anemoi models as tiny cases: the first table of `make bench-models`.

Public configs are read from the test data. Each model's function says where the config's datasets lie and
shrinks what is measured in grid points. Whatever else it changes, its note says.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import stores
import synthetic
import yaml  # type: ignore[import-untyped]
from releases import Case
from stores import COMPUTED, Store
from sweep import BOUNDS, PROCESSING, normalizer

GLOBE, REGION = synthetic.octahedral(8), synthetic.rotated_box(50, 3, 14, 16, 2)
HIDDEN_POINTS, COARSE_POINTS = 208, 60  # of the grid O4, and of the grid to which ensembles truncate
LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
NAMED_BY_N320 = "0.4,models=0.4.1,training=0.3.2,graphs=0.4.2,datasets=0.5.15,utils=0.4.11"
NAMED_BY_AIFS_2 = "0.9,models=0.9.3,training=0.6.3,graphs=0.6.4,datasets=0.5.26,utils=0.4.33,transform=0.1.16"
# The groups that describe a site's machine and plots are not public.
ANY_SITE = ["hardware=example", "diagnostics=evaluation"]
TRANSFORMER = ["model=transformer", "graph=encoder_decoder_only"]


def words(text: str) -> list[str]:
    return text.split()


def on_levels(params: str, levels: list[int] = LEVELS) -> list[str]:
    return [f"{param}_{level}" for param in params.split() for level in levels]


ATMOSPHERE = [
    *COMPUTED,
    *words("10u 10v 2d 2t cp lsm msl sdor skt slor sp tcw tp z"),
    *on_levels("q t u v w z"),
]
CLOUDS = words("hcc lcc mcc ssrd strd tcc")
LAND = words("100u 100v ro sf stl1 stl2 swvl1 swvl2")
WAVE_HEIGHTS = words("swh h1012 h1214 h1417 h1721 h2125 h2530")
WAVES = [*WAVE_HEIGHTS, "mwp", "cos_mwd", "sin_mwd", "cdww", "wmb"]
STRATOSPHERE = on_levels("t u v w z", [1, 30, 70])
GFS = [
    *COMPUTED,
    *words("accum_tp lsm orog sh2 sp t2m u10 u80 v10 v80"),
    *on_levels("gh q t u v w", LEVELS[1:]),
]


@dataclass
class Model:
    case: Case | None  # None if something is lacking, which the note names
    note: str = ""


@dataclass
class Workshop:
    """Where the public configs are, and where data and edited copies of configs go."""

    public: Path
    folder: Path
    destine: Path | None = None  # a checkout of DestinE's fork

    def file(self, name: str, write: Callable[[Path], object]) -> str:
        """Writes the file if it is not there. Returns its path from a case's folder."""
        path = self.folder / "data" / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path)
        return f"../data/{name}"

    def store(self, name: str, *members: Any, **options: Any) -> str:
        return self.file(f"{name}.zarr", Store(*members, **options).write)

    def matrix(self, name: str, rows: int, columns: int) -> str:
        """Its whole path, for a case to copy it to where its checkpoints are."""
        self.file(name, lambda path: stores.write_matrix(path, rows, columns))
        return str(self.folder / "data" / name)

    def truncation(self) -> list[str]:
        points = len(GLOBE.latitudes)
        return [self.matrix("down.npz", COARSE_POINTS, points), self.matrix("up.npz", points, COARSE_POINTS)]

    def era5(self) -> str:
        return self.store("era5", GLOBE, sorted([*ATMOSPHERE, *CLOUDS, *LAND]))

    def read(self, name: str) -> Any:
        """Tags, which are for NOAA's workflow manager, are left out."""
        loader = type("Loader", (yaml.SafeLoader,), {})
        yaml.add_multi_constructor("!", lambda _loader, _tag, node: node.value, loader)
        return yaml.load((self.public / name).read_text(), loader)

    def config(self, name: str, config: Any, groups: str | None = None) -> str:
        """Writes a config beside a copy of the folder that has its groups."""
        folder = self.folder / "configs" / name
        folder.mkdir(parents=True, exist_ok=True)
        for path in (self.public / groups).rglob("*.yaml") if groups else []:
            target = folder / path.relative_to(self.public / str(groups))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return str(folder / f"{name}.yaml")


def aifs_single_1_0(shop: Workshop) -> Model:
    config = shop.public / "aifs-single-1.0/training/finetuning/finetuning.yaml"
    settings = {"hardware.files.dataset": shop.era5()}
    case = Case("0.4,models=0.4.0,training=0.3.1", str(config), ANY_SITE, settings, globe=shop.era5())
    return Model(case, "Flash attention is replaced")


def aifs_single_1_1(shop: Workshop) -> Model:
    config = shop.public / "aifs-single-1.1/training/finetuning/finetuning.yaml"
    data = shop.era5()  # without NaN, which anemoi-models 0.5.0 imputes at the wrong variables in a forecast
    settings = {"hardware.files.dataset": data, "dataloader.validation_rollout": 1}
    case = Case(
        "0.5,graphs=0.5.2,datasets=0.5.21",
        str(config),
        [*ANY_SITE, "+datamodule=single"],
        settings,
        globe=data,
    )
    return Model(case, "Keys that its release requires are added; flash attention is replaced")


def bounding(kind: str, variables: list[str], **options: Any) -> dict[str, Any]:
    limits = {} if kind == "Relu" else {"min_val": 0, "max_val": 1}
    return {"_target_": f"{BOUNDS}{kind}Bounding", "variables": variables, **limits, **options}


def aifs_2_store(shop: Workshop, name: str, **dates: Any) -> str:
    variables = [
        *ATMOSPHERE,
        *CLOUDS,
        *LAND,
        *WAVES,
        "sd",
        "snowc",
        *on_levels("t u v w z", [10]),
        *STRATOSPHERE,
    ]
    masked = [*WAVES, "swvl1", "swvl2", "ro", "sd", "snowc"]
    return shop.store(name, GLOBE, sorted(variables), masked=masked, **dates)


def aifs_2_settings(more_diagnostics: list[str]) -> dict[str, Any]:
    """The variables, processors, bounds and loss weights of AIFS Single 2.0."""
    positive = ["tp", "ro", "tcw", "ssrd", *on_levels("q"), *WAVE_HEIGHTS, "mwp"]
    fractions = ["tcc", "swvl1", "swvl2", "snowc"]
    unscaled = [*COMPUTED, *fractions, "lsm", "lcc", "mcc", "hcc", "sd", "cos_mwd", "sin_mwd"]
    weights = dict.fromkeys(["100u", "100v", "tcc", "lcc", "mcc", "hcc", "strd", "cos_mwd", "sin_mwd"], 0.1)
    weights |= dict.fromkeys(WAVE_HEIGHTS[1:-1], 0.1) | {"10u": 0.5, "10v": 0.5, "swh": 0.5, "mwp": 0.2}
    weights |= {"ro": 0.0025, "sf": 0.025, "swvl2": 2, "stl2": 10, "sd": 10, "ssrd": 0.05, "cdww": 0.01}
    return {
        "data.forcing": [*COMPUTED, "lsm", "sdor", "slor", "z", "wmb"],
        "data.diagnostic": [*CLOUDS, "tp", "cp", "sf", "snowc", "ro", "100u", "100v", *more_diagnostics],
        "data.processors": {
            "conditional_nan_postprocessor": {
                "_target_": PROCESSING + "postprocessor.ConditionalNaNPostprocessor",
                "config": {"remap": "sd", "nan": ["snowc", "ro"]},
            },
            "normalizer": normalizer(
                remap={"cp": "tp", "sf": "tp"},
                std=[*positive, "cp", "sf"],
                max=["sdor", "slor", "z"],
                none=unscaled,
            ),
            "const_imputer": {
                "_target_": PROCESSING + "imputer.ConstantImputer",
                "config": {"default": "none", 0: [*WAVES, "swvl1", "swvl2", "ro", "sd", "snowc"]},
            },
        },
        "model.bounding": [
            bounding("Relu", [*positive, "sd"]),
            bounding("Hardtanh", fractions),
            bounding("Fraction", ["cp", "sf"], total_var="tp"),
            bounding("Fraction", ["lcc", "mcc", "hcc"], total_var="tcc"),
        ],
        **{f"training.scalers.general_variable.weights.{name}": value for name, value in weights.items()},
    }


def aifs_single_2_0(shop: Workshop) -> Model:
    settings = aifs_2_settings(["q_50", *on_levels("w", [10, *LEVELS])])
    settings["dataloader.training.drop"] = STRATOSPHERE
    case = Case(NAMED_BY_AIFS_2, "config", TRANSFORMER, settings, globe=aifs_2_store(shop, "aifs-2"))
    return Model(case, "Its options are set on the preset; flash attention is replaced")


def aifs_ens_1_0(shop: Workshop) -> Model:
    settings = {
        "hardware.files.truncation": "down.npz",
        "hardware.files.truncation_inv": "up.npz",
        "data.diagnostic": [*CLOUDS, "tp", "cp", "sf", "ro", "100u", "100v"],
    }
    case = Case("0.6", "debug_ens", [], settings, globe=shop.era5(), files=shop.truncation())
    return Model(case, "The preset with truncation stands in; flash attention is replaced")


def aifs_ens_2_0(shop: Workshop) -> Model:
    first, second = (aifs_2_store(shop, name, first="2024-05-01T12") for name in ("aifs-od", "aifs-rd"))
    parts = [{"dataset": first, "end": "2024-05-01"}, {"dataset": second, "start": "2024-05-02"}]
    settings = aifs_2_settings([]) | {
        "dataloader.dataset": {
            "concat": [{**part, "frequency": "6h", "drop": STRATOSPHERE} for part in parts]
        },
        "model.noise_injector.noise_matrix": "noise.npz",
        "model.residual": {
            "_target_": "anemoi.models.layers.residual.TruncatedConnection",
            "truncation_down_file_path": "down.npz",
            "truncation_up_file_path": "up.npz",
        },
    }
    files = [*shop.truncation(), shop.matrix("noise.npz", HIDDEN_POINTS, COARSE_POINTS)]
    note = "The preset stands in, with truncation, a noise matrix and the processors and bounds of Single 2.0"
    # anemoi-models 0.11.2 cannot read a truncation from files.
    return Model(
        Case("0.11,models=0.11.3,training=0.8.4", "ensemble_crps", [], settings, globe=first, files=files),
        note,
    )


def n320_global(shop: Workshop) -> Model:
    config, settings = (
        shop.public / "n320-gt7/training/pretraining.yaml",
        {"hardware.files.dataset": shop.era5()},
    )
    return Model(Case(NAMED_BY_N320, str(config), ANY_SITE, settings, globe=shop.era5()))


def n320_on_cerra(shop: Workshop, name: str, settings: dict[str, Any]) -> Case:
    surface = ["2t_2", "2d_2", "10u_10", "10v_10", "msl_0", "sp", "tp", "lsm", "tcc"]
    cerra = [*COMPUTED, *surface, *on_levels("q t u v z", [level for level in LEVELS if level != 600])]
    parts = shop.read("n320-gt7/training/dataloader/era_and_cerra.yaml")["dataset"]["cutout"][0]["join"]
    settings = settings | {
        "hardware.files.cerra_dataset": shop.store(
            "cerra", REGION, cerra, dates=11, hours=3, meanings=parts[0]["rename"]
        ),
        "hardware.files.cerra_z_dataset": shop.store("cerra-z", REGION, ["z"], dates=11, hours=3),
        "hardware.files.forcing_dataset": shop.era5(),
        "dataloader.dataset.cutout.0": {"dataset": {"join": parts}, "area": [60, -12, 40, 18]},
    }
    config = shop.public / f"n320-gt7/training/finetuning_{name}.yaml"
    return Case(NAMED_BY_N320, str(config), ANY_SITE, settings, globe=shop.era5())


def n320_stretched(shop: Workshop) -> Model:
    weights = "anemoi.training.losses.nodeweights.ReweightedGraphNodeAttribute"
    case = n320_on_cerra(shop, "stretched", {"training.node_loss_weights._target_": weights})
    return Model(case, "An indentation and a class name are corrected")


def n320_limited(shop: Workshop) -> Model:
    return Model(n320_on_cerra(shop, "lam", {}), "An indentation is corrected")


def bris_global(shop: Workshop) -> Model:
    config = shop.public / "bris-boiling-blizzard/boiling-blizzard_r1.yaml"
    settings = {
        "hardware.files.dataset_atm": shop.store("era5-atmosphere", GLOBE, ATMOSPHERE),
        "hardware.files.dataset_land": shop.store("era5-land", GLOBE, [*CLOUDS, *LAND], dates=8),
        "training.ensemble_size_per_device": 2,
    }
    globe = str(settings["hardware.files.dataset_atm"])
    case = Case(NAMED_BY_AIFS_2, str(config), [*ANY_SITE, "graph=multi_scale"], settings, globe=globe)
    return Model(case, "The preset's graph stands in")


def bris_regional(shop: Workshop) -> Model:
    name, (rows, columns) = "bris-cozy-cirrus/cozy-cirrus.yaml", REGION.shape
    settings = {
        "dataloader.dataset.cutout.0.dataset": shop.store(
            "meps", REGION, shop.read(name)["selected_vars"][::-1]
        ),
        "dataloader.dataset.cutout.0.trim_edge": 2,
        "dataloader.dataset.cutout.1.dataset": shop.era5(),
        "hardware.files.dataset": shop.era5(),
        "training.training_loss.losses.1.xdim": columns - 4,
        "training.training_loss.losses.1.ydim": rows - 4,
        "training.ensemble_size_per_device": 2,
    }
    case = Case(NAMED_BY_AIFS_2, str(shop.public / name), ANY_SITE, settings, globe=shop.era5())
    return Model(case, "Its fork's FFT CRPS is added to the release")


def ocean(shop: Workshop) -> Model:
    config, graph = shop.read("metno-ocean/main-core.yaml"), shop.read("metno-ocean/graph.yaml")
    water = [*config["data"]["processors"]["imputer"]["config"]["mean"]]
    unused, weather = (
        config["dataloader"]["training"]["drop"],
        ["Pair", "Qair", "Tair", "Uwind", "Vwind", "rain"],
    )
    fixed = [name for name in config["data"]["forcing"] if name not in weather]
    dates: dict[str, Any] = {"first": "2016-12-31T18", "dates": 8, "hours": 3}
    main = shop.store("norkyst", REGION, [*water, *unused, *fixed], masked=water, **dates)
    config["hardware"]["files"]["dataset"] = {
        "dataset_main": main,
        "dataset_force12-16": shop.store("norkyst-early", REGION, weather, **dates),
        "dataset_force17-24": shop.store("norkyst-late", REGION, [*weather, "cloud"], **dates),
    }

    # Its graph is made beforehand, from a config of its own, and has the points in the order of a cutout.
    of_graph, joined = graph["nodes"]["data"]["node_builder"]["dataset"], config["dataloader"]["dataset"]
    of_graph["cutout"] = [{"dataset": main, "trim_edge": 2}, {"dataset": main}]
    cutout = [{"dataset": joined, "trim_edge": 2}, {"dataset": joined}]
    settings = {
        **{f"graph.{key}": graph[key] for key in ("nodes", "edges", "post_processors")},
        "graph.nodes.hidden.node_builder.resolution": 4,
        "graph.edges.1.edge_builders.0.scale_resolutions": 4,
        "dataloader.dataset": {"cutout": cutout, "adjust": "all"},
    }
    case = Case("0.10,training=0.6.7", shop.config("ocean", config), ANY_SITE, settings, globe=main)
    return Model(case, "The data is cut out as its graph needs, and as in another of its templates")


def nested_eagle(shop: Workshop) -> Model:
    config = shop.read("nested-eagle/0.25deg-06km/mse06h/experiments/1.0deg-24km-latent/1x16encoders.yaml")
    latent = [synthetic.octahedral(4), synthetic.rotated_box(50, 3, 5, 5, 4)]
    settings = {
        "system.input.lam_dataset": shop.store("hrrr", REGION, GFS),
        "system.input.global_dataset": shop.store("gfs", GLOBE, GFS),
        "system.input.latent_mesh": shop.file("latent.npz", lambda path: stores.write_mesh(path, latent)),
        "system.input.dataset": shop.store("gfs", GLOBE, GFS),
        "dataloader.dataset.cutout.0.trim_edge": [2, 1, 2, 3],
    }
    path = shop.config("nested-eagle", config, groups="nested-eagle/1.00deg-15km/mse06h")
    case = Case("0.11", path, ["system=example"], settings, globe=shop.store("gfs", GLOBE, GFS))
    return Model(case, "Flash attention is replaced")


def global_eagle(shop: Workshop) -> Model:
    config, gfs = shop.read("epic-eagle/global.yaml")["training"]["anemoi"], shop.store("gfs", GLOBE, GFS)
    # These are templates, which its workflow manager fills in.
    settings = {
        "dataloader.dataset.dataset": gfs,
        "system.input.global_dataset": gfs,
        "system.input.dataset": gfs,
        "model.bounding.0.variables": config["data"]["datasets"]["data"]["processors"]["normalizer"][
            "config"
        ]["std"],
        "training.multistep_input": 1,
        # The manager also removes the preset's grid from the mesh's settings.
        "graph.nodes.hidden.node_builder": config["graph"]["nodes"]["hidden"]["node_builder"],
    }
    # It reweights a region that is the whole globe, which leaves no weight to any point.
    settings["training.scalers.node_weights"] = {
        "_target_": "anemoi.training.losses.scalers.GraphNodeAttributeScaler",
        **{"nodes_name": "data", "nodes_attribute_name": "area_weight", "norm": "unit-sum"},
    }
    case = Case("0.13", shop.config("global-eagle", config), ["system=example"], settings, globe=gfs)
    return Model(
        case,
        "Plain area weights replace its own, with which Anemoi's loss is NaN; flash attention is replaced",
    )


def noaa_aifs(shop: Workshop) -> Model:
    high = shop.store("era5-10hpa", GLOBE, on_levels("q t u v w z", [10]))
    main, positive = shop.store("era5-atmosphere", GLOBE, ATMOSPHERE), ["tp", "tcw", *on_levels("q")]
    scaling = {"std": [*positive, "cp"], "max": ["sdor", "slor", "z"], "none": [*COMPUTED, "lsm"]}
    settings = {
        "dataloader.dataset": {"join": [main, high], "drop": ["q_10"]},
        "data.diagnostic": ["tp", "cp", "q_50", *on_levels("w", [10, *LEVELS])],
        "data.processors": {"normalizer": normalizer(remap={"cp": "tp"}, **scaling)},
        "model.bounding": [bounding("Relu", positive), bounding("Fraction", ["cp"], total_var="tp")],
        "training.multistep_input": 1,
        "training.training_loss.scalers": words(
            "pressure_level general_variable nan_mask_weights node_weights time_steps"
        ),
        **{f"training.scalers.general_variable.weights.{name}": 0.5 for name in ("10u", "10v")},
    }
    case = Case("0.19", "config", TRANSFORMER, settings, globe=main)
    return Model(case, "Its options are set on the preset; flash attention is replaced")


def aicon(shop: Workshop) -> Model:
    name = "aicon/test_cicd_aicon_04_icon-dream_medium.yaml"
    (shop.folder / "data").mkdir(parents=True, exist_ok=True)
    cells = stores.write_icon_grid(shop.folder / "data" / "icon.nc", 2)
    state = shop.store("icon", cells, ["PS", *on_levels("P T U V", [49, 96, 101])])
    forcings = shop.store("icon-forcings", cells, shop.read(name)["data"]["datasets"]["data"]["forcing"])
    settings: dict[str, Any] = {"system.input.dataset": state, "system.input.forcing_dataset": forcings}
    for nodes in ("data", "hidden"):
        settings[f"graph.nodes.{nodes}.node_builder.grid_filename"] = "../data/icon.nc"
        settings[f"graph.nodes.{nodes}.node_builder.max_level"] = 2
    return Model(Case("0.18", str(shop.public / name), [], settings, globe=state), "The config of its test")


def varda(shop: Workshop) -> Model:
    names = {"U_10M": "10u", "V_10M": "10v", "TD_2M": "2d", "T_2M": "2t", "FR_LAND": "lsm", "PMSL": "msl"}
    names |= {"PS": "sp", "TOT_PREC": "tp", "FIS": "z"}
    for own, ecmwf in {"QV": "q", "T": "t", "U": "u", "V": "v", "OMEGA": "w", "FI": "z"}.items():
        names |= dict(zip(on_levels(own), on_levels(ecmwf), strict=True))
    region = shop.store("cosmo", REGION, [*COMPUTED, *names, "T_G"], meanings=names)
    settings = {
        "dataloader.dataset.cutout.0": {"dataset": region, "rename": names, "trim_edge": 1},
        "data.forcing": [*COMPUTED, "z", "lsm"],
        "data.diagnostic": ["tp"],
        "data.processors": {"normalizer": normalizer(std=["tp"], max=["z"], none=[*COMPUTED, "lsm"])},
        "training.scalers.general_variable.weights": {"default": 1},
        "training.scalers.node_weights.weight_frac_of_total": 0.05,
    }
    case = Case("0.8", "stretched", [], settings, globe=shop.era5(), region=region)
    return Model(case, "The preset stands in, with the options of MeteoSwiss's test model")


def varda_downscaler(shop: Workshop) -> Model:
    hourly = shop.store("hourly", GLOBE, ATMOSPHERE, dates=14, hours=1)
    case = Case(
        "0.19", "temporal_downscaler", ["dataloader=native_grid"], {"data.frequency": "1h"}, globe=hourly
    )
    return Model(case, "The preset stands in")


def destine_settings(regions: dict[str, str], globe: str) -> dict[str, Any]:
    """What the fork's preset leaves to its users, for one step on each domain."""
    weights = {
        "_target_": "anemoi.training.losses.nodeweights.ReweightedGraphNodeAttribute",
        "target_nodes": "data",
        "node_attribute": "area_weight",
        "scaled_attribute": "cutout",
    }
    periods = {
        "training": {"start": "2020-01-01T00:00:00", "end": "2020-01-01T12:00:00"},
        "validation": {"start": "2020-01-01T18:00:00", "end": "2020-01-02T06:00:00"},
    }
    return {
        "dataloader.datasets": {"cutout": [{"dataset": None}, {"dataset": globe}], "adjust": "all"},
        "dataloader.regional_datasets": {name: {"dataset": path} for name, path in regions.items()},
        **{f"dataloader.{key}_periods": dict.fromkeys(regions, dates) for key, dates in periods.items()},
        "training.node_loss_weights": {
            name: {**weights, "weight_frac_of_total": 0.2 + 0.1 * index} for index, name in enumerate(regions)
        },
        "training.runtime._target_": "anemoi.training.train.train.AnemoiMultiDomainTrainer",
        "training.max_steps": len(regions),
        "hardware.files.dataset": globe,
    }


def destine(shop: Workshop) -> Model:
    if not shop.destine:
        return Model(None, "Needs the fork's source, as --destine FOLDER")
    globe, alps = shop.store("era5-atmosphere", GLOBE, ATMOSPHERE), synthetic.rotated_box(40, 20, 9, 11, 2)
    regions = {
        "MEPS": shop.store("meps-atmosphere", REGION, ATMOSPHERE),
        "ARA": shop.store("ara", alps, ATMOSPHERE),
    }
    sources = [str(shop.destine.resolve() / package / "src") for package in ("models", "training", "graphs")]
    config = shop.public / "destine-multi-domain/multi_domain.yaml"
    case = Case("0.4", str(config), ANY_SITE, destine_settings(regions, globe), globe=globe, sources=sources)
    return Model(case, "It runs on its fork, with two domains")


MODELS: dict[str, Callable[[Workshop], Model]] = {
    "AIFS Single 1.0": aifs_single_1_0,
    "AIFS Single 1.1": aifs_single_1_1,
    "AIFS Single 2.0": aifs_single_2_0,
    "AIFS ENS 1.0": aifs_ens_1_0,
    "AIFS ENS 2.0": aifs_ens_2_0,
    "n320 global": n320_global,
    "n320 stretched": n320_stretched,
    "n320 limited area": n320_limited,
    "Bris global": bris_global,
    "Bris 2.5km": bris_regional,
    "MET Norway ocean": ocean,
    "Nested-EAGLE": nested_eagle,
    "Global EAGLE": global_eagle,
    "NOAA AIFS": noaa_aifs,
    "DWD AICON": aicon,
    "Varda": varda,
    "DestinE": destine,
    "Varda downscaler": varda_downscaler,
}
