"""Checks that each folder of src/ includes only those before it, and that no includes form a circle."""

import graphlib
import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
# In the order of the table in docs/design.md.
FOLDERS = """
    base kernels parallel tape remote track formats producers geo catalog dataset checks loader plot graph
    model rollout checkpoint recipe job optim plan runs export stations forecast verify train nowcast
    simulate inspect api
""".split()  # noqa: SIM905


def module_of(path: str) -> str:
    """A source file and its header are one module."""
    return path.rsplit(".", 1)[0]


def includes(source: Path) -> dict[str, set[str]]:
    """For each module, the other modules of src/ that it includes."""
    found: dict[str, set[str]] = {}
    for file in sorted(source.rglob("*.[ch]")):
        module = module_of(str(file.relative_to(source)))
        headers = re.findall(r'^#include "(\w+/[\w/]+\.h)"', file.read_text(), re.MULTILINE)
        found.setdefault(module, set()).update({module_of(header) for header in headers} - {module})
    return found


def upward_includes(graph: dict[str, set[str]]) -> list[str]:
    def place(module: str) -> int:
        return FOLDERS.index(module.split("/")[0])

    return [
        f"{module} includes {other}, whose folder comes later"
        for module, others in graph.items()
        for other in sorted(others)
        if place(other) > place(module)
    ]


def circles(graph: dict[str, set[str]]) -> list[str]:
    remaining = {module: set(others) for module, others in graph.items()}
    found = []
    while True:
        try:
            graphlib.TopologicalSorter(remaining).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            found.append("a circle of includes: " + " -> ".join(circle))
            remaining[circle[0]].remove(circle[1])
        else:
            return found


def main() -> None:
    """Takes the path of another tree than src/, for the tests."""
    graph = includes(Path(sys.argv[1]) if len(sys.argv) > 1 else SOURCE)
    modules = set(graph).union(*graph.values())
    unlisted = {module.split("/")[0] for module in modules} - set(FOLDERS)
    faults = [f"src/{folder} is not listed in {Path(__file__).name}" for folder in sorted(unlisted)]
    faults = faults or upward_includes(graph) + circles(graph)
    print("\n".join(faults) or f"layers: {len(graph)} modules are in order")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
