"""A user who types a page's commands into a shell, one after another.

Bash reads every command, so quotes, globs, here-documents and redirections are the real ones. Only the
program `reticent` runs in this process, which saves importing torch for each line. Two things differ from
what a reader gets, and `tiny_world` does both:

1. The hub's cache is offline, and holds tiny models under the names of the real ones.
2. Work is shorter: a job has one round and `SMALL_AUDIT`, and an expert's encoder has `ENCODER_STEPS`.
"""

import os
import re
import subprocess
from pathlib import Path

import huggingface_hub
from typer.testing import CliRunner

from manual.pages import blocks, shell_commands
from reticent.errors import ReticentError
from reticent.settings.audit import AuditPolicy, Limits
from reticent.simulation import run
from reticent.site import local_training
from reticent_cli.main import app

# A model that memorises fails these limits, and chance does not, given 40 people or more on each side.
# With 40 a side, an AUC's deviation is √(81 / (12 · 40²)) = 0.065, and its bound passes 0.9 from 0.84: over
# 4.4 deviations above a lightly tuned tiny model's 0.55. Mean exposure deviates by 0.21 bits, and its bound
# passes 3.5 from about 3: over 6 deviations above that model's 1.6. Extraction needs 4 guessed secrets.
# So an audit is withheld by chance about once in 50,000 times.
SMALL_AUDIT = AuditPolicy(
    canaries=40,
    epsilon_canaries=4,
    limits=Limits(membership_auc=0.9, exposure_bits=3.5, extraction_rate=0.2),
)
SMALL_SITE = f"audit: {SMALL_AUDIT.model_dump_json(exclude_defaults=True)}\n"  # as a site policy's file
ENCODER_STEPS = 80


def tiny_world(folder, monkeypatch, models, shorten=True):
    """Moves into an empty folder. `models` maps each hub name to a function that writes its stand-in."""
    cache, commit = folder / "hub", "0" * 40
    for name, write in models.items():
        entry = cache / f"models--{name.replace('/', '--')}"
        write(entry / "snapshots" / commit)
        (entry / "refs").mkdir()
        (entry / "refs/main").write_text(commit)
    for name, value in (("HF_HUB_CACHE", str(cache)), ("HF_HUB_OFFLINE", True)):
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("RETICENT_STATE", str(folder / "state"))
    (folder / "home").mkdir()
    monkeypatch.chdir(folder / "home")
    if shorten:
        _shorten_work(monkeypatch)


def _shorten_work(monkeypatch):
    def shortened(run):
        return lambda job, policy, *rest, **options: run(
            job.model_copy(update={"rounds": 1}),
            policy.model_copy(update={"audit": SMALL_AUDIT}),
            *rest,
            **options,
        )

    monkeypatch.setattr(local_training, "train_local", shortened(local_training.train_local))
    monkeypatch.setattr(run, "run_simulation", shortened(run.run_simulation))
    monkeypatch.setattr("reticent.experts.attachment.default_steps", lambda features: ENCODER_STEPS)


def follow_page(page: Path, skipped=()):
    """Runs each block of shell or Python, but for the `skipped` commands. Gives what each command said.

    A command must exit with 0, or with the N of its comment `# exit code N`. A block of Python is
    skipped by its first line.
    """
    said, unseen = [], set(skipped)
    for language, block in blocks(page.read_text()):
        assert language in ("sh", "python"), f"{page.name} has a block that nothing runs"
        if language == "python":
            if (first := block.partition("\n")[0]) not in skipped:
                exec(compile(block, page.name, "exec"), {})
            unseen.discard(first)
            continue
        for line in shell_commands(block):
            if (bare := line.partition(" #")[0].strip()) in skipped:
                unseen.discard(bare)
                continue
            code, output = _reticent(line) if line.startswith("reticent ") else (0, _bash(line))
            expected = re.search(r"# exit code (\d)", line)
            assert code == (int(expected[1]) if expected else 0), f"{line}\n{output}"
            said.append((line, output))
    assert not unseen, f"{page.name} no longer has these commands"
    return said


def sha256sum(folder):
    """A model's digest, by the command that the manual gives for it."""
    return "sha256:" + _bash('cd "$FOLDER"; sha256sum * | sha256sum', FOLDER=str(folder)).split()[0]


def _reticent(line):
    arguments = _bash(f"exec 3>&1; reticent() {{ printf '%s\\0' \"$@\" >&3; }}\n{line}").split("\0")[:-1]
    result = CliRunner().invoke(app, arguments)
    if isinstance(result.exception, ReticentError):
        return result.exception.exit_code, str(result.exception)
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    _bash(f'reticent() {{ printf %s "$SAID"; }}\n{line}', SAID=result.stdout)  # to wherever the line sends it
    return result.exit_code, result.stdout


def _bash(script, **variables):
    done = subprocess.run(["bash", "-ec", script], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    return done.stdout
