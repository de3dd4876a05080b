"""Takes a silo through a job's rounds: reads each view, and does the one thing that it calls for.

Every step may be repeated. After an `UnavailableError` or a `StaleError`, poll and call `act` again; after
any other error, leave the job.
"""

from reticent.errors import ProtocolError, RunError
from reticent.federation.attempt import Attempt
from reticent.federation.catch_up import CatchUp
from reticent.federation.chunks import Transfer
from reticent.federation.journal import Checkpoint, Journal, Weights
from reticent.federation.link import Link, ThrottledLink
from reticent.federation.phases import AFTER
from reticent.federation.terms import Terms
from reticent.identity import Credential
from reticent.identity.statements import sign
from reticent.v1.aggregator_pb2 import GetChunkRequest, Phase, Stage, View
from reticent.v1.statement_pb2 import Abandon, ChunkKind, Decoded, Statement

# Chunks under way from all silos together, and at least one each. It bounds the aggregator's memory.
_CALLS_IN_FLIGHT = 10


class Participant:
    """One silo's side of a job's rounds, across attempts, restarts and missed rounds."""

    def __init__(
        self, credential: Credential, terms: Terms, journal: Journal, link: Link, threads: int
    ) -> None:
        self._credential = credential
        self._me = credential.principal.institution
        self._terms = terms
        self._journal = journal
        self._link = ThrottledLink(link, max(1, _CALLS_IN_FLIGHT // len(terms.members)))
        self._threads = threads
        self._position = (0, 0)  # the latest round and attempt seen
        self._checked_round = 1
        self._catch_up = CatchUp(credential, terms, journal, self._link, threads)
        self._attempt: Attempt | None = None
        self._transfer = Transfer(0, 1)
        self._weights: Weights | None = None  # the update while uploading; the new model while decoding

    def act(self, view: View) -> Checkpoint | None:
        """Returns the model to work on, when the job waits for this silo to train it or to audit it."""
        status = view.status
        if not view.accepted:
            self._link.post(sign(self._credential, self._terms.acceptance()))
            return None
        if status.stage not in (Stage.STAGE_TRAINING, Stage.STAGE_AUDITING) or not self._track_position(view):
            return None
        checkpoint = self._journal.checkpoint()
        if checkpoint is None:
            raise RunError("the job's starting model is missing from this silo's state")
        awaited = self._me in status.waiting_for
        if checkpoint.round >= status.round:
            if awaited and checkpoint.round == status.round:
                self._post_decoded(checkpoint)
            return None
        if checkpoint.round < status.round - 1:
            self._catch_up.fetch(view, checkpoint)
            return None
        if self._checked_round < status.round:
            # With no signature left to check, the next JOIN or the verdicts still compare the models.
            if (agreed := self._catch_up.agreed(view)) is not None and agreed.result != checkpoint.state:
                raise ProtocolError(
                    f"this silo holds another model than its peers after round {checkpoint.round}"
                )
            self._checked_round = status.round
        self._catch_up.serve_peers(view, checkpoint)
        if view.joined_key and (self._attempt is None or self._attempt.exchange_key != view.joined_key):
            self._post(Statement(round=status.round, attempt=status.attempt, abandon=Abandon()))
        elif awaited:
            update_id = self._journal.update_id()
            if status.stage == Stage.STAGE_AUDITING or update_id is None:
                return checkpoint
            self._step(view, checkpoint, update_id)
        return None

    def close(self) -> None:
        """Erases the attempt's key."""
        if self._attempt is not None:
            self._attempt.close()
        self._attempt, self._weights = None, None

    def _track_position(self, view: View) -> bool:
        """Moves on to the view's round and attempt. False for a view older than one already seen."""
        position = view.status.round, view.status.attempt
        if position > self._position:
            self.close()
            self._position = position
        self._catch_up.enter_round(self._position[0])
        return position == self._position

    def _step(self, view: View, checkpoint: Checkpoint, update_id: bytes) -> None:
        phase = view.status.phase
        if self._attempt is None:
            self._attempt = Attempt(self._credential, self._terms, checkpoint, view.status.attempt, update_id)
        attempt, put = self._attempt, self._link.put_chunk
        if phase == AFTER.get(attempt.phase):
            attempt.advance(view)
            self._transfer = Transfer(len(self._terms.chunks), self._threads)
            self._weights = None
        if phase != attempt.phase:
            return
        if phase == Phase.PHASE_UPLOAD:
            update = self._weights = self._journal.update() if self._weights is None else self._weights
            self._transfer.send(lambda index: attempt.encrypt(index, update), put)
        elif phase == Phase.PHASE_SHARE:
            attempt.disclose(self._journal.disclose)
            kind = ChunkKind.CHUNK_KIND_CIPHERTEXT
            self._transfer.send(lambda index: attempt.share(index, self._get_chunk(kind, index)), put)
        elif phase == Phase.PHASE_DECODE:
            self._post_decoded(self._decode(attempt, checkpoint))
            return
        self._link.post(attempt.statement)

    def _decode(self, attempt: Attempt, checkpoint: Checkpoint) -> Checkpoint:
        if self._weights is None:
            self._weights = self._journal.weights(checkpoint).copy()
        weights, kind = self._weights, ChunkKind.CHUNK_KIND_SHARE
        self._transfer.run(lambda index: attempt.decode(index, self._get_chunk(kind, index), weights))
        contributors = tuple(sorted({*checkpoint.contributors, *attempt.roster}))
        number, attempt_number = self._position
        result = self._journal.advance(weights, number, contributors, attempt.roster, attempt_number)
        self.close()
        return result

    def _post_decoded(self, result: Checkpoint) -> None:
        decoded = Decoded(result=result.state, roster=result.roster)
        self._post(Statement(round=result.round, attempt=result.attempt, decoded=decoded))

    def _get_chunk(self, kind: ChunkKind.ValueType, index: int) -> bytes:
        number, attempt = self._position
        return self._link.get_chunk(
            GetChunkRequest(job=self._terms.job, round=number, attempt=attempt, kind=kind, index=index)
        )

    def _post(self, statement: Statement) -> None:
        statement.job = self._terms.job
        self._link.post(sign(self._credential, statement))
