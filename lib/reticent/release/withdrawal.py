"""A release that a contributor has taken out of service, for good. `check_release` refuses it."""

import logging
from pathlib import Path

from reticent.errors import InputError, ReticentError
from reticent.normalization import normalise
from reticent.report.files import amend_report
from reticent.report.model import Withdrawal
from reticent.storage.documents import VersionedJson
from reticent.storage.files import private_folder, sync
from reticent.storage.state_folder import locked

log = logging.getLogger(__name__)

FILE = "withdrawals.json"
MAX_REASON = 500


class _Withdrawals(VersionedJson):
    withdrawals: tuple[Withdrawal, ...] = ()  # at most one for each institution


def check_reason(reason: str) -> str:
    if not 0 < len(reason := normalise(reason)) <= MAX_REASON or not reason.isprintable():
        raise InputError(f"give a reason of 1 to {MAX_REASON} printable characters")
    return reason


def withdrawals_of(run: Path) -> tuple[Withdrawal, ...]:
    return (_Withdrawals.read(run / FILE) or _Withdrawals()).withdrawals


def withdraw(run: Path, withdrawal: Withdrawal) -> None:
    """Safe to repeat. The run need not have ended, nor exist: a restored silo may yet write it again."""
    with locked(private_folder(run)):
        earlier = withdrawals_of(run)
        if all(one.institution != withdrawal.institution for one in earlier):
            _Withdrawals(withdrawals=(*earlier, withdrawal)).write(run / FILE, mode=0o644)
            sync(run.resolve().parent)
    show_in_report(run)


def show_in_report(run: Path) -> None:
    if (run / "report.json").exists() and (run / "model").exists() and (found := withdrawals_of(run)):
        try:
            amend_report(run, lambda report: report.model_copy(update={"withdrawal": found[0]}))
        except ReticentError as error:
            log.warning("the model is withdrawn, and its report does not say so: %s", error)
