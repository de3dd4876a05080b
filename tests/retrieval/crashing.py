"""Copies an index again and again, and changes each copy in a process that is killed one call later.

python crashing.py FOLDER (add | erase)
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from retrieval.parts import document, reopen

NEW = [document("old", "Newtext " * 250, "heart"), document("fresh", "Freshtext")]


def change(folder, action, calls):
    index, counter = reopen(folder / "index", state=folder / "state"), itertools.count()

    def watch(frame, event, function):
        writes = event == "c_call" and function.__name__ in ("execute", "executemany", "pwrite", "fsync")
        if writes and next(counter) == calls:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)
    index.add(NEW) if action == "add" else index.erase("subject", "pat")
    sys.setprofile(None)
    (folder / "acknowledged").touch()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for calls in itertools.count():
        copy = shutil.copytree(root / "original", root / "copies" / str(calls))
        if not (child := os.fork()):
            change(copy, sys.argv[2], calls)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        if (copy / "acknowledged").exists():
            break
