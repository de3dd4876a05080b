"""Runs a member's services as child processes, which all end when one does."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from reticent.errors import InputError, ReticentError, RunError
from reticent_cli.commands.serve import STOP_SECONDS

_LOOK_SECONDS = 0.2
_ERROR = b"error: "
_MAX_CAUSE = 8192


class _Child:
    """One service. It ends by itself when its stdin closes, as that does however this process ends."""

    def __init__(self, service: str, config: Path) -> None:
        self.service, self._cause = service, b""
        arguments = ["serve", service, "--config", str(config), "--exit-with-stdin"]
        # In a session of its own, Ctrl-C reaches it only through this process, which then expects its end.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "reticent_cli", *arguments],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._relay = threading.Thread(target=self._pass_on_log, daemon=True)
        self._relay.start()

    def _pass_on_log(self) -> None:
        """Its last error is kept back, to be the last thing that this process says."""
        assert self.process.stderr is not None
        for line in self.process.stderr:
            is_logged = line.startswith(b"{")
            if line.startswith(_ERROR) or (self._cause and not is_logged and len(self._cause) < _MAX_CAUSE):
                self._cause += line
                continue
            with suppress(OSError):  # the pipe must be drained, or the service would block on it
                sys.stderr.buffer.write(line)
                sys.stderr.buffer.flush()

    def end(self, deadline: float) -> None:
        try:
            self.process.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._relay.join(1)  # a process of its own may still hold the pipe

    @property
    def cause(self) -> str:
        return self._cause.removeprefix(_ERROR).decode(errors="replace").strip()

    def failure(self) -> ReticentError:
        code, cause = self.process.returncode, self.cause
        if code == -signal.SIGKILL:
            cause = "it was killed, as the kernel does when memory runs out; see `dmesg`, and start again"
        elif code < 0:
            cause = f"it was ended by signal {-code}; see its log above, and start again"
        elif not cause:
            cause = f"it exited with code {code}; see its log above, and start again"
        kind = InputError if code == InputError.exit_code else RunError
        return kind(f"the {self.service} stopped, so all services were stopped: {cause}")


def supervise(configs: Mapping[str, Path], stop: threading.Event) -> None:
    """Returns once `stop` is set and all have ended. Raises the cause of the first to end before that."""
    children: list[_Child] = []
    ended: _Child | None = None
    try:
        children.extend(_Child(service, config) for service, config in configs.items())
        while not stop.wait(_LOOK_SECONDS) and ended is None:
            ended = next((child for child in children if child.process.poll() is not None), None)
        if stop.is_set():  # systemd signals every process at once, so a child may have been first
            ended = None
    finally:
        for child in children:
            child.process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for child in children:
            child.end(deadline)
    if ended is not None:
        raise ended.failure()
