"""The one check of a run's signed verdicts, which stands before serving, export and publishing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography import x509
from google.protobuf.message import DecodeError

from reticent.digests import files_digest
from reticent.errors import InputError, PolicyError, RunError, WithheldError
from reticent.identity import Principal, TrustStore
from reticent.identity.statements import LastingSigners
from reticent.identity.trust import check_signer
from reticent.release import withdrawal
from reticent.release.decision import Decision, decide, is_veto, verdict_label, verdicts_on
from reticent.storage.documents import VersionedJson
from reticent.storage.state_folder import is_unreconciled
from reticent.v1.statement_pb2 import Candidate, Finding, Signed, Statement, Verdict

if TYPE_CHECKING:
    from reticent.models.files import BaseIdentity

UNSAVED = "audits/unsaved"  # in a run's folder, until a later objection has joined verdicts.json
WITHDRAWN = "audits/withdrawn"  # likewise, for a later fail whose verdict a restore has lost
UNSIGNED = ".unsigned"  # in a local run's folder, the whole run until it is signed off


def model_digest(folder: Path) -> str:
    return files_digest({path.name: path for path in folder.iterdir()})


class Evidence(VersionedJson):
    """verdicts.json: what a release rests on. The roots are a record; trust only those that you pinned."""

    job: str
    verdicts: list[bytes]  # each a serialized Signed
    roots: dict[str, str]
    later: tuple[bytes, ...] = ()  # likewise, from this site's audits since the release, in order


@dataclass(frozen=True)
class Release:
    """A model whose files are those that every contributor's auditor signed for."""

    job: str
    folder: Path
    candidate: Candidate
    verdicts: dict[str, Verdict]
    decision: Decision
    trust: TrustStore | None  # the pinned roots that it was checked against
    waivable: bool  # whether whoever opened it accepts an unenforced model

    def check_loaded(self, base: "BaseIdentity | None") -> None:
        """The digests are compared again after loading, so that they speak for what was loaded."""
        if base is not None:
            self.check_base(base)
        if model_digest(self.folder) != self.candidate.model_digest:
            raise WithheldError(f"{self.folder} changed while it was loaded; restore the audited model")

    def check_still_stands(self) -> None:
        """For a model in memory, which a later audit or a revocation may since have withdrawn."""
        signed = self.candidate.model_digest
        check_release(self.folder.parent, self.trust, allow_unenforced=self.waivable, digest=lambda _: signed)

    def check_base(self, found: "BaseIdentity") -> None:
        for part, digest, signed in (
            ("weights are", found.weights_digest, self.candidate.base_digest),
            ("tokenizer is", found.tokenizer_digest, self.candidate.tokenizer_digest),
        ):
            if digest != signed:
                raise WithheldError(
                    f"model {found.name}: its {part} not what was audited; name a copy of the audited base "
                    "model with --base-model"
                )


def check_release(
    run: Path,
    trust: TrustStore | None,
    *,
    allow_unenforced: bool = False,
    as_released: bool = False,
    digest: Callable[[Path], str] = model_digest,
) -> Release:
    """With no `trust`, the recorded roots are believed: that shows the files agree, but not who signed.

    `as_released` passes over later audits and withdrawals, and is only for making another.
    """
    if run.resolve().name == UNSIGNED or ((run / UNSIGNED).exists() and not (run / "verdicts.json").exists()):
        raise WithheldError(f"{run}: the model has not been signed off; see `reticent model sign-off`")
    if not as_released and (run / withdrawal.FILE).exists():
        first, *_ = withdrawal.withdrawals_of(run)
        raise WithheldError(f"{run}: withdrawn by {first.institution}: {first.reason}")
    if not as_released and (run / UNSAVED).exists():
        raise WithheldError(f"{run}: withdrawn after a later audit, whose verdict the silo has yet to save")
    if (runs := run.resolve().parent).name == "runs" and is_unreconciled(runs.parent):
        raise WithheldError(f"{run} was restored, and may since be withdrawn; run `reticent reconcile silo`")
    if not as_released and (run / WITHDRAWN).exists():
        raise WithheldError(f"{run}: withdrawn after a later audit, as the auditor's copy showed")
    job, candidate, verdicts = _check_verdicts(run, trust, as_released)
    decision = decide(candidate.contributors, verdicts)
    release = Release(job, run / "model", candidate, verdicts, decision, trust, allow_unenforced)
    if release.decision == "unenforced" and not allow_unenforced:
        raise PolicyError(
            f"{run}: a site waived an audit that the model did not pass; to use it all the same, give "
            "--allow-unenforced, or set `allow_unenforced` in a service's config"
        )
    try:
        found = digest(release.folder)
    except OSError as error:
        raise WithheldError(f"{error.filename}: {error.strerror}; restore the audited model") from None
    if found != release.candidate.model_digest:
        raise WithheldError(f"{release.folder} is not the model that the verdicts are for; restore that one")
    return release


def is_withdrawn(run: Path) -> bool:
    """By a contributor, or for good by a later audit."""
    return (run / withdrawal.FILE).exists() or failed_later(run)


def failed_later(run: Path) -> bool:
    with suppress(RunError, DecodeError):  # damaged evidence releases nothing
        later = evidence.later if (evidence := Evidence.read(run / "verdicts.json")) else ()
        if any(is_veto(Statement.FromString(Signed.FromString(one).body).verdict) for one in later):
            return True
    return (run / WITHDRAWN).exists()


def claimed_release(run: Path) -> tuple[str, Candidate]:
    """The job and the candidate that a run's evidence is about. Nothing is verified."""
    evidence, _, _, candidate = _read_evidence(run)
    return evidence.job, candidate


def _check_verdicts(
    run: Path, trust: TrustStore | None, as_released: bool
) -> tuple[str, Candidate, dict[str, Verdict]]:
    evidence, first, later, candidate = _read_evidence(run)
    signers = _Signers(evidence, trust)
    for name in candidate.contributors:
        signers.compare_roots(run, name)
    # A later fail stands for good. A later audit that could not tell stands until the next.
    standing = []
    for one in () if as_released else later:
        found = verdicts_on(signers, evidence.job, candidate, [one])
        if not found:
            raise WithheldError(f"{run}: the verdict of a later audit cannot be verified, and may be a fail")
        if one is later[-1] or any(verdict.finding == Finding.FINDING_FAIL for verdict in found.values()):
            standing.append(one)
    verdicts = verdicts_on(signers, evidence.job, candidate, first)
    if decide(candidate.contributors, verdicts) == "withheld":
        raise WithheldError(f"{run}: the model is withheld: {_objections(candidate, verdicts)}")
    if standing:
        verdicts = verdicts_on(signers, evidence.job, candidate, [*first, *standing])
        if decide(candidate.contributors, verdicts) == "withheld":
            raise WithheldError(f"{run}: withdrawn after a later audit: {_objections(candidate, verdicts)}")
    return evidence.job, candidate, verdicts


def _read_evidence(run: Path) -> tuple[Evidence, list[Signed], list[Signed], Candidate]:
    """The candidate is only the first verdict's claim, until every contributor's verdict bears it out."""
    path = run / "verdicts.json"
    if not run.is_dir():
        raise InputError(f"{run} is not a folder; name the folder of a finished run")
    try:
        if (evidence := Evidence.read(path)) is None:
            raise WithheldError(f"{run} holds no verdicts.json; name the folder of a finished run")
        first, later = (list(map(Signed.FromString, part)) for part in (evidence.verdicts, evidence.later))
        claimed = Statement.FromString(first[0].body) if first else Statement()
    except (RunError, DecodeError):
        raise WithheldError(f"{path} is damaged; restore it from a backup") from None
    return evidence, first, later, claimed.verdict.candidate


def _objections(candidate: Candidate, verdicts: dict[str, Verdict]) -> str:
    causes = [
        f"the verdict of {name} is {verdict_label(verdict)}"
        if (verdict := verdicts.get(name))
        else f"there is no valid verdict of {name} on it"
        for name in candidate.contributors
        if decide([name], verdicts) == "withheld"
    ]
    return "; ".join(causes) or "there are no verdicts"


class _Signers:
    """Checks a verdict's certificate against the pinned roots, or with none against the recorded ones."""

    def __init__(self, evidence: Evidence, trust: TrustStore | None) -> None:
        self._recorded, self._trust = evidence.roots, trust

    def identify(self, certificate: x509.Certificate) -> Principal:
        if self._trust is not None:
            return LastingSigners(self._trust).identify(certificate)
        signer = Principal.claimed_by(certificate)
        if (root := self._recorded_root(signer.institution)) is None:
            raise PolicyError(f"the certificate of {signer} has no root")
        check_signer(certificate, root)
        return signer

    def compare_roots(self, run: Path, name: str) -> None:
        if self._trust is None:
            return
        if name not in self._trust.institutions():
            raise WithheldError(
                f"{run}: no root is pinned for {name}, a contributor; see `reticent pki trust`"
            )
        if name in self._recorded and self._recorded_root(name) != self._trust.root(name):
            raise WithheldError(f"{run}: the root that it records for {name} is not the one pinned here")

    def _recorded_root(self, name: str) -> x509.Certificate | None:
        try:
            return x509.load_pem_x509_certificate(self._recorded[name].encode())
        except (KeyError, ValueError):
            return None
