"""Finishes an unpacked bundle against this Python's PyTorch, then checks and times tlkit beside Anemoi.

It goes on after failures, keeps its deadline, and writes its report as it goes. See docs/bundle.md.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import cases
import correctness
import finish
import timing
from cases import CASES, ENSEMBLE, IBERIA, N320, Case
from node import CORES, Node, ask_driver, describe, measure_rates
from parts import Part, Report, Supervisor, select
from summary import summarise

# The parts' limits are for a check of this length, and grow with a longer one.
MINUTES = 9
# The end of the time is kept for the last report and for removing the scratch folder.
CLOSING_SECONDS = 12
# Once these have passed, the commands work.
BUILT = ("node", "shim", "cuda")
# A transformer is also timed with this, which shows what exact resuming costs.
ATOMICS = "train.deterministic=false"


def building(node: Node) -> list[Part]:
    """What all the rest needs."""
    return [
        Part("node", partial(describe, node), 120),
        Part("shim", partial(finish.build_shim, node), 240),
        Part("cuda", partial(finish.build_kernels, node), 240, ("node",)),
        Part("data/small", partial(cases.write_data, node.work / "small", "small"), 60),
        Part("data/timed", partial(cases.write_timed_data, node), 120, ("node",)),
        Part("wheels", partial(finish.install_wheels, node), 120),
    ]


def preparing(node: Node) -> list[Part]:
    """What the timings need. It takes no GPU, so it runs beside the checks."""
    parts = []
    for case in CASES:
        base = f"base/{case.name}"
        parts.append(Part(base, partial(timing.make_base, node, case), 120, ("shim", "data/timed")))
        parts.append(Part(f"export/{case.name}", partial(timing.export, node, case), 60, (base,)))
        parts.append(Part(f"plan/{case.name}", partial(timing.plan, node, case), 60, (base,)))
    return [*parts, Part("plan/n320-atomics", partial(timing.plan, node, N320, ATOMICS), 60, ("base/n320",))]


def checking(node: Node) -> list[Part]:
    """The checks that come before any timing, since a wrong program's speed is of no use."""
    parts = [
        Part(f"tests/{suite}", partial(correctness.run_suite, node, suite), 90, BUILT)
        for suite in ("kernels", "parity", "prediff")
    ]
    parts.append(Part("sanitizer/memcheck", partial(correctness.sanitize, node, "memcheck"), 100, BUILT))
    for case in (IBERIA, N320, ENSEMBLE):
        trained = f"train/{case.name}"
        parts += [
            Part(trained, partial(correctness.train, node, case), 60, (*BUILT, "data/small")),
            Part(f"resume/{case.name}", partial(correctness.resume, node, case.name), 40, (trained,)),
            Part(f"forecast/{case.name}", partial(correctness.forecast, node, case), 40, (trained,)),
        ]
    return [
        *parts,
        Part("train/nowcaster", partial(correctness.train_nowcaster, node), 60, BUILT),
        Part("resume/nowcaster", partial(correctness.resume, node, "nowcaster"), 40, ("train/nowcaster",)),
        Part("forecast/nowcaster", partial(correctness.nowcast, node), 40, ("train/nowcaster",)),
    ]


def timed(node: Node, case: Case) -> list[Part]:
    """Each has the node to itself."""
    ours, theirs = (*BUILT, f"base/{case.name}"), ("wheels", f"export/{case.name}")
    return [
        Part(f"tlkit/{case.name}", partial(timing.time_tlkit, node, case), 80, ours, alone=True),
        Part(f"anemoi/{case.name}", partial(timing.time_anemoi, node, case), 100, theirs, alone=True),
    ]


def late_checks(node: Node) -> list[Part]:
    """Those that can best be spared if time runs out."""
    parts = [
        Part(
            f"agreement/{case.name}",
            partial(timing.compare_with_anemoi, node, case),
            60,
            (*BUILT, "wheels", f"export/{case.name}"),
        )
        for case in CASES
        if case.members == 1
    ]
    parts.append(Part("ranks", partial(correctness.two_ranks, node), 90, (*BUILT, "data/small")))
    for tool in ("racecheck", "synccheck"):
        parts.append(Part(f"sanitizer/{tool}", partial(correctness.sanitize, node, tool), 120, BUILT))
    return parts


def all_parts(node: Node) -> list[Part]:
    """The most valuable first."""
    checks, late = checking(node), late_checks(node)
    if any("Default" not in mode for mode in ask_driver("compute_mode")):
        # Such a GPU takes one process at a time.
        for part in checks + late:
            part.alone = True

    first, *others = [timed(node, case) for case in CASES]
    rates = Part("rates", partial(measure_rates, node), 40, ("node",), alone=True)
    with_atomics = partial(timing.time_tlkit, node, N320, ATOMICS)
    timings = [*first, rates, *(part for pair in others for part in pair)]
    timings.append(Part("tlkit/n320-atomics", with_atomics, 60, (*BUILT, "base/n320"), alone=True))
    return [*building(node), *preparing(node), *checks, *timings, *late]


def read_arguments() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    """The parser reports later mistakes too."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("tlkit-report.json"), help="(%(default)s)")
    parser.add_argument("--minutes", type=float, default=MINUTES, help="the deadline (%(default)s)")
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="PATTERN", help="parts, such as 'tlkit/*'"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], help="(cuda if there is a GPU)")
    parser.add_argument("--size", choices=list(cases.GRIDS), help="of the timed models (full on a GPU)")
    parser.add_argument("--jobs", type=int, default=CORES, help="parts at a time (as many as cores)")
    args = parser.parse_args()
    if args.jobs < 1 or not 60 * args.minutes > CLOSING_SECONDS:
        parser.error(f"give at least one job, and more than {CLOSING_SECONDS} seconds")
    return parser, args


def check(parser: argparse.ArgumentParser, args: argparse.Namespace, work: Path, deadline: float) -> bool:
    """Whether all parts passed or were skipped."""
    parts = all_parts(Node(work, args.device, args.size))
    for pattern in args.only:
        if not select(parts, [pattern]):
            parser.error(f"no part matches {pattern}; there are {', '.join(part.name for part in parts)}")
    parts = select(parts, args.only)
    for part in parts:
        part.limit_seconds *= max(1, args.minutes / MINUTES)

    try:
        report = Report(args.report.resolve(), parts, summarise)
    except OSError as error:
        parser.error(f"cannot write {args.report}: {error.strerror}; name another file with --report")
    Supervisor(parts, report, work, args.jobs, deadline).run()
    print("", *summarise(report.parts), f"The report is {report.path}", sep="\n", flush=True)
    return report.status() == "passed"


def main() -> None:
    """Exits with status 1 unless all went well."""
    began = time.monotonic()
    parser, args = read_arguments()
    work = Path(tempfile.mkdtemp(prefix="tlkit-check-")).resolve()
    try:
        passed = check(parser, args, work, began + 60 * args.minutes - CLOSING_SECONDS)
    finally:
        # On a slow disk, it finishes after the check.
        with suppress(subprocess.TimeoutExpired):
            quiet = subprocess.DEVNULL
            subprocess.Popen(["rm", "-rf", work], stdout=quiet, stderr=quiet).wait(CLOSING_SECONDS / 2)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
