"""The cases of bench/commands.py.

Each module here has `CASES`, which maps a case's name to a function from a `Bench` to a `Trial`. The
function writes the inputs that are missing. A name starts with its command's, as in "forecast-grib".
"""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tlkit

Command = Sequence[str | Path]


@dataclass
class Bench:
    """Where and at which size a case runs."""

    large: bool  # the input has production size
    inputs: Path  # a folder that the cases of one module and size share
    threads: int

    def once(self, name: str, write: Callable[[Path], object]) -> Path:
        """A file or folder among the inputs. It is written to the given path, unless it has been before."""
        path, done = self.inputs / name, self.inputs / f".{name}.done"
        if not done.exists():
            shutil.rmtree(path, ignore_errors=True)
            path.unlink(missing_ok=True)
            write(path)
            done.touch()
        return path


@dataclass
class Trial:
    """Two commands that do the same work. Every turn of either runs in an empty folder."""

    input: str  # its size in a few words, for the table
    ours: Command
    theirs: Command = ()  # empty if there is no peer
    peer: str = ""  # its name, for the table
    # Gets the folders of our last turn and of the peer's, each with the files stdout and stderr, and calls
    # `require`. Without a peer's turn it gets None, and checks what it can of ours alone.
    check: Callable[[Path, Path | None], None] = lambda ours, theirs: None
    before: Callable[[Path], object] = lambda folder: None  # gets the folder of each turn, and is not timed
    variables: dict[str, str] = field(default_factory=dict)  # the peer's further environment
    status: int = 0  # what our command must end with


def require(holds: object, claim: str) -> None:
    """Ends the benchmark unless the results are right."""
    if not holds:
        sys.exit(f"the results are wrong; expected: {claim}")


def ours(command: str, *words: str | Path) -> Command:
    """The command line of tl-<command>."""
    return [tlkit.BIN / f"tl-{command}", *words]


def theirs(program: str, *words: str | Path) -> Command:
    """The command line of a program in this Python's environment, such as "python" or "anemoi-inference"."""
    return [Path(sys.executable).with_name(program), *words]
