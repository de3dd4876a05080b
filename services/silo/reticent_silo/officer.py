"""What an officer decides. The commands and the console both end here, and each decision is logged first."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from reticent.errors import InputError, NotFoundError, PolicyError
from reticent.federation.terms import JOB_ID
from reticent.identity import Caller, Credential, Role
from reticent.monitoring.actions import local_user
from reticent.release.aliases import check_alias, set_alias
from reticent.release.evidence import check_release
from reticent.release.withdrawal import check_reason, withdraw
from reticent.report.model import OfficerDecision, Withdrawal
from reticent.settings.service import ModelServing
from reticent_silo.invitation import job_digest
from reticent_silo.job_store import Awaited, StoredJob
from reticent_silo.review import awaited
from reticent_silo.stores import SiloStores

_LEAST_ID = 4  # characters; a shorter word is more often a count than a person


def may_withdraw(stores: SiloStores, job: str) -> bool:
    """A site that contributed may, even if it holds no model: its peers may have released one."""
    stored, entry = stores.jobs.find(job), stores.site.ledger.entry(job, stores.name)
    contributed = bool(entry and entry.charged) or job in stores.site.subjects.releases()
    return (stores.runs / job / "model").exists() or (contributed and (stored is None or stored.finished))


class Officer:
    """One person's decisions at one silo. Only an officer may let anything through.

    Whoever may write the silo's state could stop a job or a model anyway, so with no officer's certificate at
    hand they may do that under their own user id.
    """

    def __init__(self, stores: SiloStores, caller: Caller | None) -> None:
        if caller is not None and (caller.role, caller.institution) != (Role.OFFICER, stores.name):
            raise PolicyError(
                f"{caller.principal} may decide nothing here; only an officer of {stores.name} may"
            )
        self.stores, self._caller = stores, caller
        self.author = caller.author if caller else local_user()

    @classmethod
    def with_certificate(cls, stores: SiloStores, path: Path | None) -> "Officer":
        """By default the pki folder's officer.pem, if there is one."""
        if path is None and not (stores.config.pki / f"{Role.OFFICER}.pem").exists():
            return cls(stores, None)
        key, certificate = Credential(stores.config.pki, Role.OFFICER, path).current()
        if key.public_key() != certificate.public_key():
            raise PolicyError("the credential's key is not that of its certificate")
        return cls(stores, Caller.claimed_by(certificate))

    def approve(self, job: str, shown: str | None = None) -> str:
        """`shown` is the digest of what the officer looked at. Returns the digest that is approved."""
        _, digest = self._awaiting(job, "approval")
        if shown not in (None, digest):
            raise PolicyError(
                "the job, or how the site policy reads its records, has changed; look at it again"
            )
        self._decide(job, "approved", digest)
        return digest

    def sign_off(self, job: str, shown: str | None = None) -> str:
        """Likewise, for the digest of the model."""
        model = self._awaiting(job, "sign-off")[0].model
        if model is None or shown not in (None, model):
            raise PolicyError("another model than that one awaits the sign-off; read its report")
        self._decide(job, "signed off", model)
        return model

    def reject(self, job: str, reason: str) -> None:
        """A job that awaits approval, or its model that awaits a sign-off. The submitter gets the reason."""
        stored, digest = self._unfinished(job)
        if awaited(self.stores, stored, digest) is None:
            raise InputError(
                "this job waits for no decision here; `reticent job leave` stops one that is running"
            )
        self._decide(job, "rejected", stored.model or digest, self._checked(reason))

    def leave(self, job: str, reason: str) -> None:
        """The site's pass may have been sent already, so whatever the job releases is withdrawn too."""
        reason = self._checked(reason)
        self._decide(job, "left", self._unfinished(job)[1], reason)
        withdraw(self.stores.runs / job, self._withdrawal(reason))

    def withdraw(self, job: str, reason: str) -> None:
        run = self._run(job)
        if not may_withdraw(self.stores, job):
            raise NotFoundError(
                "this site trained for no finished job of that id; `reticent job leave` stops a running one"
            )
        reason = self._checked(reason)
        self.stores.actions.record(self.author, "withdrew", job=job, reason=reason)
        withdraw(run, self._withdrawal(reason))

    def alias(self, name: str, job: str) -> Path | None:
        """Returns the run that the name stood for until now."""
        serving = self.stores.config.serving or ModelServing()
        release = check_release(self._run(job), self.stores.trust, allow_unenforced=serving.allow_unenforced)
        check_alias(name, release)
        self.stores.actions.record(self.author, "moved an alias", alias=name, job=job)
        return set_alias(name, release)

    def _run(self, job: str) -> Path:
        if not JOB_ID.fullmatch(job):
            raise InputError("a job's id is 32 hex digits")
        return self.stores.runs / job

    def _withdrawal(self, reason: str) -> Withdrawal:
        return Withdrawal(institution=self.stores.name, time=datetime.now(UTC), reason=reason)

    def _unfinished(self, job: str) -> tuple[StoredJob, str]:
        stored = self.stores.jobs.get(job)
        if stored.finished or self.stores.jobs.refusal(job):
            raise InputError(
                "this job is over for this site; `reticent model withdraw` stops a released model"
            )
        return stored, job_digest(stored.invitation, self.stores.policy())

    def _awaiting(self, job: str, wanted: Awaited) -> tuple[StoredJob, str]:
        if self._caller is None:
            raise PolicyError(
                f"{wanted} takes an officer's certificate; run `reticent pki issue officer --holder NAME`"
            )
        stored, digest = self._unfinished(job)
        if stored.awaits != wanted:
            raise InputError(f"this job does not wait for {wanted} here; see `reticent job show`")
        return stored, digest

    def _decide(
        self,
        job: str,
        decision: Literal["approved", "rejected", "signed off", "left"],
        digest: str,
        reason: str = "",
    ) -> None:
        if not self.stores.jobs.has_decided(job, decision, digest):
            self.stores.actions.record(self.author, decision, job=job, digest=digest, reason=reason or None)
            made = OfficerDecision(
                decision=decision, author=self.author, time=datetime.now(UTC), digest=digest, reason=reason
            )
            self.stores.jobs.decide(job, made)

    def _checked(self, reason: str) -> str:
        """A reason goes to the other members, and into logs that nobody can be forgotten from."""
        reason, subjects = check_reason(reason), self.stores.site.subjects
        forgotten = subjects.forgotten.read()
        for word in {*re.findall(r"\w[\w./@-]*\w", reason), *re.findall(r"\w+", reason)}:
            if len(word) >= _LEAST_ID and (word in forgotten or subjects.jobs_of(word)):
                raise InputError(
                    "the reason holds a person's id, and goes to the other members; leave that out"
                )
        return reason
