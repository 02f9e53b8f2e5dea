"""Runs a command as a fork of one that has loaded its libraries already. warm.c is the other end."""

import atexit
import os
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

# LD_PRELOAD cannot hold a path with a space, as the checkout's may be, so the library is found from here.
FOLDER = Path(__file__).resolve().parents[2] / "build" / "tests"
# One that waits under the sanitizers holds about 250 MB.
MOST_WAITING = 10


class Waiting:
    """A command that has stopped before its main."""

    def __init__(self, program, env):
        self.socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(400)
        # ASan wants to be the first library, so that it gets malloc. Ours has no malloc to take that from it.
        env = env | {
            "LD_PRELOAD": "./libwarm.so ../lib/libtlshim.so",
            "ASAN_OPTIONS": env["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
        }
        with theirs:
            self.process = subprocess.Popen(
                [program], stdin=theirs, stdout=subprocess.DEVNULL, env=env, cwd=FOLDER
            )

    def answer(self):
        return struct.unpack("i", self.socket.recv(4))[0]

    def run(self, arguments, env, cwd):
        texts = [os.path.abspath(cwd), str(len(arguments)), *arguments, *(f"{k}={v}" for k, v in env.items())]
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            request = b"".join(os.fsencode(text) + b"\0" for text in texts)
            socket.send_fds(self.socket, [request], [out.fileno(), err.fileno()])
            child = self.answer()
            try:
                status = os.waitstatus_to_exitcode(self.answer())
            except BaseException:
                os.kill(child, signal.SIGKILL)
                raise
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(arguments, status, out.read(), err.read())

    def close(self):
        self.socket.close()
        self.process.wait()


waiting = {}  # by program, and the one that ran last comes last


def run(arguments, env, cwd="."):
    """The libraries have seen the `env` of the program's first call, and the command itself gets this one."""
    command = waiting.pop(arguments[0], None) or Waiting(arguments[0], env)
    try:
        done = command.run(arguments, env, cwd)
    except BaseException:
        command.close()
        raise
    waiting[arguments[0]] = command
    if len(waiting) > MOST_WAITING:
        waiting.pop(next(iter(waiting))).close()
    return done


@atexit.register
def close_all():
    for command in waiting.values():
        command.close()
