"""Which of the roots in a file are new. None is pinned before its fingerprint is confirmed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from reticent.errors import InputError
from reticent.identity import TrustStore
from reticent.identity.pem import read_certificate
from reticent.identity.trust import check_root, fingerprint, serials_in
from reticent.site.joining.files import Member


def own_name(pki: Path) -> str:
    return check_root(read_certificate(pki / "root.crt"))


def parse_fingerprint(written: str) -> str:
    """As Reticent, OpenSSL or Windows prints it."""
    digits = re.sub(r"[\s:]", "", written.lower()).removeprefix("sha256")
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise InputError(f"{written!r} is not a fingerprint; give all 64 hexadecimal digits")
    return f"sha256:{digits}"


@dataclass(frozen=True)
class Pinning:
    """Members that have been checked against the pinned roots. Nothing changes until `apply`."""

    trust: TrustStore
    members: tuple[Member, ...]
    new: tuple[Member, ...]
    revoking: tuple[Member, ...]  # whose list has all that the one in force has, and more

    @classmethod
    def of(cls, pki: Path, members: Sequence[Member]) -> Self:
        trust, me = TrustStore(pki), own_name(pki)
        # Names that differ only by case would pass for each other on the phone, and on some disks.
        known = {name.lower(): Member(trust.root(name)) for name in trust.institutions()}
        new: dict[str, Member] = {}
        for member in members:
            name, key = member.name, member.name.lower()
            if key in known and known[key].root != member.root:
                raise _conflict(known[key], member, me)
            if key in new and new[key].root != member.root:
                raise InputError(f"two different roots are both named {name}; ask {name} which is its own")
            if key not in known:
                if member.root.not_valid_after_utc < datetime.now(UTC):
                    raise InputError(f"the root of {name} has expired; check the clock, or ask for a new one")
                new[key] = member
        revoking = {
            member.name: member
            for member in members
            if serials_in(member.revocations) > serials_in(trust.revocations(member.root))
        }
        return cls(trust, tuple(members), tuple(new.values()), tuple(revoking.values()))

    def check(self, confirmed: Iterable[str]) -> None:
        """Each new root needs its fingerprint. One that fits none shows a false or missing root."""
        given = set(map(parse_fingerprint, confirmed))
        lacking = ", ".join(member.name for member in self.new if fingerprint(member.root) not in given)
        if unmatched := given - {fingerprint(member.root) for member in self.members}:
            raise InputError(
                f"no root that was received has the fingerprint {min(unmatched)}"
                f"{f', and none was given for {lacking}' if lacking else ''}, so nothing was changed; check "
                "it with its owner. If it is right, the file is not what that member sent"
            )
        if lacking:
            raise InputError(
                f"the root of {lacking} was not confirmed, so nothing was changed; get each fingerprint from "
                "its owner, and answer yes or give it with --fingerprint"
            )

    def apply(self, confirmed: Iterable[str]) -> None:
        self.check(confirmed)
        for member in self.new:
            self.trust.pin(member.root)
        for member in self.revoking:
            assert member.revocations is not None
            self.trust.add_revocations(member.revocations)


def _conflict(pinned: Member, received: Member, me: str) -> InputError:
    roots = f"{fingerprint(pinned.root)} here, and {fingerprint(received.root)} in the file"
    if pinned.name == me:
        return InputError(
            f"the file has another root under your own name, {me} ({roots}), so nothing was changed; each "
            "member needs a name of its own, and the host must pin the root from its latest request"
        )
    return InputError(
        f"another root is already pinned for {pinned.name} ({roots}), so nothing was changed; if "
        f"its owner tells you that it changed, first run `reticent pki trust --remove {pinned.name}`"
    )
