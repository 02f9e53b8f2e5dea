"""Runs the parts of a check within a deadline, and keeps one report of them up to date.

Each part has a process and a session of its own. So it may fail, crash or hang without harm to the others,
and can be ended together with all that it has started.
"""

import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

Json = dict[str, Any]
# What a part has found out so far. The report merges these as they come, and keeps them if the part fails.
Results = Iterator[Json]

GOOD = ("passed", "skipped")
UNFINISHED = ("waiting", "running")
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
POLL_SECONDS = 0.02
# A killed process may take this long to give back the GPU's memory.
DYING_SECONDS = 5


class Failed(Exception):
    """A part's verdict, which needs no traceback."""


class Skipped(Exception):
    """The node lacks what the part is about."""


@dataclass
class Part:
    """A check or a measurement. The parts that it `needs` come earlier in the list, and must have passed."""

    name: str
    run: Callable[[], Results]
    limit_seconds: float
    needs: tuple[str, ...] = ()
    alone: bool = False


def select(parts: list[Part], patterns: list[str]) -> list[Part]:
    """Those that match a pattern, and all that they need."""
    names = {part.name for part in parts if any(fnmatch(part.name, pattern) for pattern in patterns)}
    for part in reversed(parts):
        if part.name in names:
            names.update(part.needs)
    return [part for part in parts if part.name in names]


def whole_lines(path: Path) -> list[Json]:
    """The objects in a file of JSON lines that is still being written. NaN and infinity become text."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line, parse_constant=str) for line in lines]


def excerpt(log: Path, head: int, tail: int) -> list[str]:
    """The first and last lines of a log."""
    lines = [line[:400] for line in log.read_text(errors="replace").splitlines()]
    return lines if len(lines) <= head + tail else [*lines[:head], "...", *lines[-tail:]]


def kill_session(session: int) -> bool:
    """Kills its processes, apart from the caller, and says whether there were any. A process group would
    not do, since mpirun gives each rank its own."""
    found = False
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError):
            if pid == os.getpid() or os.getsid(pid) != session:
                continue
            state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
            os.kill(pid, signal.SIGKILL)
            found |= state != b"Z"
    return found


def die_with(supervisor: int) -> None:
    """Leaves nothing running if the check itself is killed."""
    while os.getppid() == supervisor:
        time.sleep(0.1)
    kill_session(os.getpid())
    os.killpg(0, signal.SIGKILL)


class Worker:
    """The process of a part. Its output goes to a log, and its messages to a file of JSON lines."""

    def __init__(self, part: Part, folder: Path) -> None:
        self.part, self.began = part, time.monotonic()
        self.log = folder / f"{part.name.replace('/', '-')}.log"
        self.messages = self.log.with_suffix(".jsonl")
        self.log.touch()
        self.exit_code: int | None = None

        supervisor = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self.work(supervisor)
            finally:
                os._exit(1)

    def work(self, supervisor: int) -> NoReturn:
        """Runs in the new process."""
        os.setsid()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=die_with, args=[supervisor], daemon=True).start()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in (1, 2):
            os.dup2(os.open(self.log, os.O_WRONLY | os.O_APPEND), descriptor)

        try:
            for results in self.part.run():
                self.send({"results": results})
            self.send({"status": "passed"})
        except Skipped as reason:
            self.send({"status": "skipped", "reason": str(reason)})
        except Failed as reason:
            self.send({"status": "failed", "reason": str(reason)})
        except Exception as error:
            traceback.print_exc()
            self.send({"status": "failed", "reason": f"{type(error).__name__}: {error}"})
        sys.stdout.flush()
        os._exit(0)

    def send(self, message: Json) -> None:
        """To the supervisor."""
        with self.messages.open("a") as file:
            print(json.dumps(message), file=file)

    def results(self) -> Json:
        """All that the part has yielded so far."""
        messages = whole_lines(self.messages)
        return {key: value for message in messages for key, value in message.get("results", {}).items()}

    def has_ended(self) -> bool:
        """Never waits: a process that hangs in a driver may not even die of SIGKILL."""
        if self.exit_code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.exit_code = os.waitstatus_to_exitcode(status) if pid else None
        return self.exit_code is not None

    def verdict(self) -> Json:
        """Of a process that has ended by itself."""
        verdicts = [message for message in whole_lines(self.messages) if "status" in message]
        crash = {"status": "failed", "reason": f"its process ended with status {self.exit_code}"}
        return verdicts[0] if verdicts else crash

    def kill(self, until: float) -> None:
        """Ends the part and all that it has started, and waits for that no longer than `until`."""
        if not self.has_ended():
            os.kill(self.pid, signal.SIGKILL)
        while (kill_session(self.pid) or not self.has_ended()) and time.monotonic() < until:
            time.sleep(POLL_SECONDS)


class Report:
    """One JSON file, which is replaced whole at each change, so that it is valid at every moment."""

    def __init__(self, path: Path, parts: list[Part], summarise: Callable[[Json], list[str]]) -> None:
        self.path, self.summarise, self.began = path, summarise, time.monotonic()
        self.parts: Json = {part.name: {"status": "waiting"} for part in parts}
        self.write()

    def status(self) -> str:
        """Of the whole check. A report that says "running" after the command has ended was cut off."""
        statuses = {entry["status"] for entry in self.parts.values()}
        if statuses.intersection(UNFINISHED):
            return "running"
        return "passed" if statuses.issubset(GOOD) else "failed"

    def seconds(self) -> float:
        """Since the check began."""
        return round(time.monotonic() - self.began, 1)

    def write(self) -> None:
        """Raises OSError if it cannot."""
        whole = {"status": self.status(), "seconds": self.seconds(), "summary": self.summarise(self.parts)}
        draft = self.path.with_name(f".{self.path.name}.draft")
        draft.write_text(json.dumps({**whole, "parts": self.parts}, indent=1) + "\n")
        draft.replace(self.path)

    def update(self, name: str, changes: Json) -> None:
        """A full disk does not end the check: the next write may succeed, and the summary is printed."""
        entry = self.parts[name]
        if changes.items() <= entry.items():
            return
        entry.update(changes)
        try:
            self.write()
        except OSError as error:
            print(f"cannot write {self.path}: {error}", file=sys.stderr, flush=True)

        if entry["status"] not in UNFINISHED:
            took = f"{entry['seconds']} s" if "seconds" in entry else ""
            line = f"{name:24} {entry['status']:10} {took:>8}  {entry.get('reason', '')[:200]}"
            print(f"{self.seconds():6.1f}  {line.rstrip()}", flush=True)


class Supervisor:
    """Starts parts in the order of their list, up to `jobs` at a time. `deadline` is by time.monotonic."""

    def __init__(self, parts: list[Part], report: Report, folder: Path, jobs: int, deadline: float) -> None:
        self.waiting, self.report, self.folder = list(parts), report, folder
        self.jobs, self.deadline = jobs, deadline
        self.workers: list[Worker] = []
        self.stop_reason = ""

    def run(self) -> None:
        """Returns when all parts have ended, at the deadline, or on a signal."""
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self.on_signal)

        while (self.waiting or self.workers) and not self.stop_reason:
            self.start_parts()
            time.sleep(POLL_SECONDS)
            for worker in list(self.workers):
                self.watch(worker)
            if time.monotonic() >= self.deadline:
                self.stop_reason = "the deadline came first"

        for worker in list(self.workers):
            self.end(worker, {"status": "stopped", "reason": self.stop_reason}, self.deadline)
        for part in self.waiting:
            self.report.update(part.name, {"status": "not run", "reason": self.stop_reason})

    def on_signal(self, number: int, _frame: FrameType | None) -> None:
        """The loop then ends as it does at the deadline."""
        self.stop_reason = f"the check got {signal.Signals(number).name}"

    def start_parts(self) -> None:
        """No part overtakes one that waits to run alone."""
        for part in list(self.waiting):
            needs = {name: self.report.parts[name]["status"] for name in part.needs}
            lacking = [name for name, status in needs.items() if status not in ("passed", *UNFINISHED)]
            if lacking:
                self.waiting.remove(part)
                self.report.update(part.name, {"status": "not run", "reason": f"it needs {lacking[0]}"})
                continue

            someone_is_alone = part.alone or any(worker.part.alone for worker in self.workers)
            if len(self.workers) >= (1 if someone_is_alone else self.jobs):
                return
            if all(status == "passed" for status in needs.values()):
                self.waiting.remove(part)
                self.start(part)

    def start(self, part: Part) -> None:
        """Not even this may end the check, on a full disk for instance."""
        self.report.update(part.name, {"status": "running", "began": self.report.seconds()})
        try:
            self.workers.append(Worker(part, self.folder))
        except OSError as error:
            self.report.update(part.name, {"status": "failed", "reason": f"it could not start: {error}"})

    def watch(self, worker: Worker) -> None:
        """Takes a part's new results, and ends it if it is done or overdue."""
        now, limit = time.monotonic(), worker.part.limit_seconds
        until = min(now + DYING_SECONDS, self.deadline)
        if worker.has_ended():
            self.end(worker, worker.verdict(), until)
        elif now - worker.began > limit:
            self.end(worker, {"status": "timed out", "reason": f"its limit is {limit:.0f} s"}, until)
        else:
            self.report.update(worker.part.name, {"results": worker.results()})

    def end(self, worker: Worker, verdict: Json, until: float) -> None:
        """The report keeps more of the log where something went wrong."""
        worker.kill(until)
        self.workers.remove(worker)
        log = excerpt(worker.log, 20, 10) if verdict["status"] in GOOD else excerpt(worker.log, 80, 80)
        seconds = round(time.monotonic() - worker.began, 1)
        self.report.update(
            worker.part.name, {**verdict, "seconds": seconds, "results": worker.results(), "log": log}
        )
