"""Runs the papers' experiments. An arm that has finished is not run again."""

import argparse
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

from reticent.errors import InputError, ReticentError
from studies.harness import Plan, Profile, conclude, run_arms
from studies.harness.study import ROOT, study_names


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m studies", description=__doc__)
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help=", ".join(study_names()))
    add("--profile", choices=get_args(Profile), default="cpu")
    add("--work", type=Path, default=ROOT / "runs/studies", metavar="DIR", help="runs/studies by default")
    add("--workers", type=int, default=1, metavar="N", help="arms at once; 0 runs them in this process")
    add("--arms", action="append", metavar="GLOB", help="only these arms; may be repeated")
    add("--commit", help="the commit to record, where git cannot tell")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--list", action="store_true", help="run nothing, and name the arms")
    only("--summarize", action="store_true", help="run nothing, and write the results that there are")
    only("--no-summary", action="store_true", help="run the arms, and write no result file")
    options = parser.parse_args()
    if options.workers < 0:
        parser.error("--workers cannot be negative")
    return options


def _commit() -> str:
    def git(*words: str) -> str:
        return subprocess.check_output(
            ["git", *words], cwd=ROOT, text=True, stderr=subprocess.DEVNULL
        ).strip()

    try:
        changed = git("status", "--porcelain", "--", ".", ":!studies/results")
        return git("rev-parse", "HEAD") + ("-dirty" if changed else "")
    except (OSError, subprocess.CalledProcessError):
        raise InputError("git cannot tell the commit of this tree; give --commit") from None


def _run(options: argparse.Namespace) -> int:
    plans = [Plan.load(name, options.profile, options.work) for name in dict.fromkeys(options.names)]
    if options.list:
        for plan in plans:
            finished = plan.finished()
            for arm in plan.study.arms:
                print(plan.name, arm, "done" if arm in finished else "to run", sep="\t")
        return 0
    failed = 0
    if not options.summarize:
        failed = run_arms(plans, options.commit or _commit(), options.workers, options.arms or ["*"])
    for plan in [] if options.no_summary else plans:
        if options.summarize or len(plan.finished()) == len(plan.study.arms):
            print(conclude(plan))
    return 1 if failed else 0


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    logging.basicConfig(level=logging.WARNING)
    try:
        sys.exit(_run(_options()))
    except ReticentError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
