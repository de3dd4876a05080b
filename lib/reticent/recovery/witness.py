"""A restore never gives budget back, nor revives a passage: the auditor holds each fact before it has effect.

State        When                                                       Work
waiting      this process has not yet compared itself with the copy     refused
behind       the copy has facts that this state lacks; or this state    refused, until `reconcile`
             was restored, and the copy is not known to be complete
in_step      the copy has all that this state has                       done
unreachable  it was in step, and the auditor has since gone             done, but for what needs `confirm`

A service that is behind adds nothing to the copy.
"""

import json
import logging
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from prometheus_client import Gauge

from reticent.errors import (
    AuditorUnavailableError,
    PolicyError,
    ReticentError,
    RunError,
    StaleError,
    UnavailableError,
)
from reticent.identity import Credential, Principal, Role
from reticent.monitoring.actions import ActionLog
from reticent.monitoring.logs import log_fault
from reticent.monitoring.metrics import set_one
from reticent.rpc.client import RpcClient
from reticent.storage.database import Fact, FactStore
from reticent.storage.files import private_folder, write_atomic
from reticent.storage.state_folder import BEHIND, RESTORED, clear_mark, refuse_half_restored
from reticent.v1.witness_pb2 import KeepRequest, RecallRequest
from reticent.v1.witness_pb2_grpc import WitnessServiceStub

log = logging.getLogger(__name__)
STATE = Gauge("reticent_witness_state", "1 for how this state stands to its auditor's copy", ["state"])

IN_STEP_SECONDS = 10.0
RETRY_SECONDS = 1.0

_STATES = ("waiting", "behind", "in_step", "unreachable")
_BATCH_BYTES = 1 << 20
_TIMEOUT = 30.0


class WitnessClient:
    """Reads and extends the auditor's copy of this service's facts."""

    def __init__(self, address: str, credential: Credential) -> None:
        auditor = Principal(credential.principal.institution, Role.AUDITOR)
        self._client = RpcClient(address, auditor, credential, WitnessServiceStub)

    def recall(self) -> tuple[list[Fact], bool]:
        """The list, and whether the auditor knows it to be complete."""
        facts: list[Fact] = []
        while True:
            with self._stub() as stub:
                page = stub.Recall(RecallRequest(after=len(facts)), timeout=_TIMEOUT)
            if not page.facts:
                return facts, page.complete
            facts += (tuple(json.loads(one)) for one in page.facts)

    def keep(self, after: int, facts: Sequence[Fact]) -> None:
        """Raises `StaleError` unless the list has just `after` facts."""
        request, size = KeepRequest(after=after), 0
        with self._stub() as stub:
            for fact in facts:
                if size > _BATCH_BYTES:
                    stub.Keep(request, timeout=_TIMEOUT)
                    request, size = KeepRequest(after=request.after + len(request.facts)), 0
                request.facts.append(data := json.dumps(fact).encode())
                size += len(data)
            request.complete = True
            stub.Keep(request, timeout=_TIMEOUT)

    @contextmanager
    def _stub(self) -> Iterator[WitnessServiceStub]:
        """A lapsed certificate or an auditor of an older version can be mended, so the work waits."""
        try:
            with self._client.stub() as stub:
                yield stub
        except (StaleError, UnavailableError):
            raise
        except ReticentError as error:
            raise AuditorUnavailableError(f"the auditor keeps no copy for now: {error}") from None


class OriginStore:
    """A random id for a state folder, which tells its copy at the auditor from a fresh state's.

    A state that has adopted another's facts holds that one's id too.
    """

    def __init__(self, state: Path) -> None:
        self._folder = private_folder(state / "origins")
        if not self.facts():
            self.adopt([("origin", secrets.token_hex(16))])

    def facts(self) -> list[Fact]:
        return [("origin", path.name) for path in sorted(self._folder.glob("[0-9a-f]*"))]

    def adopt(self, facts: Sequence[Fact]) -> None:
        for name in (fact[1] for fact in facts if fact[0] == "origin"):
            write_atomic(self._folder / bytes.fromhex(name).hex(), b"")


class Witness:
    """Detects that a service's state was rolled back, by comparing it with the auditor's copy.

    `folders` are those that a restore marks; the first is the service's `state`.
    """

    def __init__(
        self,
        auditor: str,
        credential: Credential,
        stores: Sequence[FactStore],
        folders: Sequence[Path],
        *,
        automatic: bool = False,
    ) -> None:
        refuse_half_restored(folders[0])
        self._me, self._copy = credential.principal, WitnessClient(auditor, credential)
        self._origins, self._automatic = OriginStore(folders[0]), automatic
        self._stores: Sequence[FactStore] = (self._origins, *stores)
        self._folders = folders
        self._actions = ActionLog(folders[0])
        self._lock = threading.Lock()
        self._copied: set[Fact] | None = None  # None: the copy must be read again
        self._state = "waiting"
        self._refusal: str | None = self._waiting_message("it has only just started")

    @property
    def in_step(self) -> bool:
        """Whether the auditor answered the latest comparison."""
        return self._state == "in_step"

    def require(self) -> None:
        """Raises while the service may do no work. Call it before any."""
        if (refusal := self._refusal) is not None:
            raise AuditorUnavailableError(refusal)

    def confirm(self) -> None:
        """Copies new facts to the auditor. Call it before anything that depends on them leaves."""
        with self._lock:
            if self._copied != self._local_facts().keys():
                self._synchronize()
            self.require()

    def try_confirm(self) -> bool:
        """For what must take effect whether or not the auditor can be reached."""
        try:
            self.confirm()
        except UnavailableError as error:
            log.warning("a restore could undo this until the auditor has its copy: %s", error)
            return False
        return True

    def reconcile(self, who: object, *, accept_loss: bool = False) -> int:
        """Puts back what only the copy has, and returns how many facts that was."""
        with self._lock:
            copied, complete = self._copy.recall()
            lost = self._missing(copied)
            unverifiable = self._is_unverifiable(copied, complete, lost)
            if unverifiable and not accept_loss:
                raise PolicyError(self._unverifiable_message())
            self._adopt(who, lost, unverifiable)
            return len(lost)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Compares while the block runs, so that an auditor that lost its copy gets it again."""
        stop = threading.Event()

        def follow() -> None:
            last_error = ""
            while not stop.is_set():
                try:
                    with self._lock:
                        self._synchronize()
                    self.require()
                    last_error = ""
                except ReticentError as error:
                    if str(error) != last_error:
                        log.warning("%s", last_error := str(error))
                except Exception as error:
                    last_error = log_fault(log, error)
                stop.wait(RETRY_SECONDS if last_error else IN_STEP_SECONDS)

        set_one(STATE, _STATES, self._state)
        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _synchronize(self) -> None:
        known, self._copied = self._copied, None
        try:
            if known is not None:
                if known <= (local := self._local_facts()).keys():
                    with suppress(StaleError):  # the auditor was restored, or a second process has written
                        self._send(known, local)
                        return
                else:
                    self._enter("waiting", self._waiting_message("its files have changed"))
            self._compare()
        except (UnavailableError, StaleError) as error:
            if self._state == "waiting":
                self._enter("waiting", self._waiting_message(str(error)))
            elif self._state != "behind":
                self._enter("unreachable", None)
            raise AuditorUnavailableError(
                self._refusal or f"the auditor's copy is out of reach: {error}"
            ) from None

    def _compare(self) -> None:
        copied, complete = self._copy.recall()
        lost = self._missing(copied)
        if self._is_unverifiable(copied, complete, lost):
            self._fall_behind(self._unverifiable_message())
            return
        if lost:
            self._fall_behind(
                f"{self._me} is behind its auditor's copy, as after a restore, and does no work; run "
                f"`reticent reconcile {self._me.role}`"
            )
            if not self._automatic:
                return
        self._adopt(self._me, lost, unverifiable=False)
        self._send(set(copied), self._local_facts())

    def _send(self, copied: set[Fact], local: dict[Fact, None]) -> None:
        self._copy.keep(len(copied), [fact for fact in local if fact not in copied])
        self._copied = set(local)
        self._enter("in_step", None)

    def _adopt(self, who: object, lost: list[Fact], unverifiable: bool) -> None:
        if lost or self._restored():
            self._actions.record(who, "reconciled", facts=len(lost), loss_accepted=int(unverifiable))
            for store in self._stores:
                store.adopt(lost)
            if self._missing(lost):
                raise RunError("this version cannot put back all that the auditor has; upgrade Reticent")
        for folder in self._folders:
            clear_mark(folder / RESTORED)
            clear_mark(folder / BEHIND)

    def _local_facts(self) -> dict[Fact, None]:
        """A set that keeps its order."""
        return dict.fromkeys(fact for store in self._stores for fact in store.facts())

    def _missing(self, facts: list[Fact]) -> list[Fact]:
        local = self._local_facts()
        return [fact for fact in facts if fact not in local]

    def _is_unverifiable(self, copied: list[Fact], complete: bool, lost: list[Fact]) -> bool:
        """Whether this state has gone back in time, and the copy may have as well."""
        if self._restored():
            return not complete or set(self._origins.facts()).isdisjoint(copied)
        return bool(lost) and not complete

    def _restored(self) -> bool:
        return any((folder / RESTORED).exists() for folder in self._folders)

    def _enter(self, state: str, refusal: str | None) -> None:
        self._state, self._refusal = state, refusal
        set_one(STATE, _STATES, state)

    def _fall_behind(self, refusal: str) -> None:
        """Stops work, marks the folders, then gives the reason: whoever reads it finds them marked."""
        self._refusal = self._refusal or self._waiting_message("the two differ")
        try:
            for folder in self._folders:
                if not (folder / BEHIND).exists():
                    write_atomic(folder / BEHIND, b"")  # for the commands that open this folder themselves
            if self._state != "behind":
                self._actions.try_record(self._me, "fell behind")
        finally:
            self._enter("behind", refusal)

    def _waiting_message(self, cause: str) -> str:
        return f"{self._me} does no work until it has compared its state with its auditor's copy: {cause}"

    def _unverifiable_message(self) -> str:
        return (
            f"{self._me} was restored, and its auditor's copy is new or restored too, so nothing shows what "
            "happened since the backups. Bring back the auditor's latest state; if that is lost for good, "
            f"run `reticent reconcile {self._me.role} --accept-loss`"
        )
