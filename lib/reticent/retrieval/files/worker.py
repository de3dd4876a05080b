"""Parses files in a process of its own, so that one that hangs or crashes its parser costs only itself."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from reticent.errors import InputError, RunError
from reticent.records.sources.files import File
from reticent.retrieval.files import limits
from reticent.retrieval.files.markdown import Content

_DAMAGED = "it is damaged, or is not what its name says; save it again"
_MAX_RECURSION = 20_000  # tags that are never closed nest deeply


class Worker:
    """Starts with the first file, and again after a file that ended it. Text passes only through a pipe."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def parse(self, path: Path, kind: str) -> Content:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a parser's complaints may quote the file
            env=os.environ | {"OMP_NUM_THREADS": "1"},  # each thread's buffers would count as memory
        )
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), _line([str(path.absolute()), kind, limits.MAX_SECONDS]))
        if not (line := process.stdout.readline()).endswith(b"\n"):
            code = process.wait()
            self.close()
            if code == -signal.SIGPROF:
                raise InputError(f"reading it passes the limit of {limits.MAX_SECONDS} seconds; split it")
            if code > 0:
                raise RunError(f"the reader of .{kind} files does not start; install Reticent again")
            raise InputError(_DAMAGED)
        reply = json.loads(line)
        if isinstance(reply, str):
            raise InputError(reply)
        return Content(**reply)

    def close(self) -> None:
        if self._process:
            with self._process as process:
                process.kill()
            self._process = None


def parse(data: bytes, kind: str) -> Content:
    # Each library is slow to import, and most folders need only one.
    if kind == "pdf":
        from reticent.retrieval.files.pdf import read_pdf

        return read_pdf(data)
    if kind == "docx":
        from reticent.retrieval.files.word import read_word

        return read_word(data)
    from reticent.retrieval.files.html import read_html

    return read_html(data)


def _reply(path: Path, kind: str) -> dict[str, object] | str:
    """The file's content, or why it has none."""
    try:
        with File(path).binary() as stream:
            data = stream.read(limits.MAX_BYTES[kind] + 1)
        limits.check_bytes(len(data), kind)
        content = parse(data, kind)
        limits.check_characters(len(content.text))
    except InputError as error:
        return str(error)
    except MemoryError:
        return f"reading it passes the limit of {limits.MAX_MEMORY // 2**30} GiB of memory; split it"
    except ImportError:
        raise
    except Exception:  # a parser lets through whatever it meets, with the file's text in it
        return _DAMAGED
    return asdict(content)


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would put the text on the disk
    with suppress(ValueError):  # a lower limit holds already
        resource.setrlimit(resource.RLIMIT_DATA, (limits.MAX_MEMORY, limits.MAX_MEMORY))
    sys.setrecursionlimit(_MAX_RECURSION)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    for line in sys.stdin.buffer:
        path, kind, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # ends the process, even inside a parser's C code
        replies.write(_line(_reply(Path(path), kind)))
        replies.flush()


if __name__ == "__main__":
    _serve()
