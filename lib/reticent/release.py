"""No release without evidence: the one rule that turns signed verdicts into a decision."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from reticent.errors import ProtocolError
from reticent.identity import Trust
from reticent.identity.statements import verify
from reticent.v1.statement_pb2 import Candidate, Finding, Signed, Verdict

Decision = Literal["released", "withheld", "unenforced"]
Word = Literal["pass", "fail", "inconclusive"]
FINDINGS: dict[Word, Finding.ValueType] = {
    "pass": Finding.FINDING_PASS,
    "fail": Finding.FINDING_FAIL,
    "inconclusive": Finding.FINDING_INCONCLUSIVE,
}


def word_for(finding: Finding.ValueType) -> Word:
    return next((word for word, known in FINDINGS.items() if known == finding), "inconclusive")


def model_digest(folder: Path) -> str:
    """The SHA-256 of what `sha256sum *` prints in the folder, with its files in byte order."""
    listing = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            listing.update(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n".encode())
    return f"sha256:{listing.hexdigest()}"


def verdicts_on(trust: Trust, job: str, candidate: Candidate, signed: Iterable[Signed]) -> dict[str, Verdict]:
    """Each contributor's genuine verdict on exactly this candidate. Anything else counts as missing."""
    verdicts: dict[str, Verdict] = {}
    for one in signed:
        try:
            said = verify(trust, one)
        except ProtocolError:
            continue
        if said.job == job and said.verdict.candidate == candidate and said.author in candidate.contributors:
            earlier = verdicts.get(said.author)
            if earlier is None or earlier.finding == Finding.FINDING_PASS:
                verdicts[said.author] = said.verdict
    return verdicts


def decide(contributors: Iterable[str], verdicts: dict[str, Verdict]) -> Decision:
    """A waiver lifts only its own site's veto."""
    needed = set(contributors)
    if not needed or not needed <= verdicts.keys():
        return "withheld"
    objections = [verdicts[name] for name in needed if verdicts[name].finding != Finding.FINDING_PASS]
    if not objections:
        return "released"
    return "unenforced" if all(verdict.waived for verdict in objections) else "withheld"
