"""A silo checks all that the aggregator shows it, and releases no share when something is off."""

from contextlib import closing

import pytest

from members import Members
from reticent.errors import PolicyError, ProtocolError, RunError, UnavailableError
from reticent.federation.attempt import Attempt
from reticent.identity import Role
from reticent.identity.statements import sign
from reticent.v1.aggregator_pb2 import Phase, Stage
from reticent.v1.statement_pb2 import Statement
from world import World


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    return Members(tmp_path_factory.mktemp("members"), ["host", *"abcd", "outsider"])


@pytest.fixture
def world(members, tmp_path):
    with closing(World(members, tmp_path, dict.fromkeys("abcd", 3), rounds=2)) as world:
        yield world


def view_in(world, phase):
    world.run(lambda status: status.phase == phase)
    return world.silos["a"].link.view()


def resigned(world, view, signer, change, role=Role.SILO):
    """Replaces b's statement on the board."""
    (signed,) = [one for one in view.board if Statement.FromString(one.body).author == "b"]
    statement = Statement.FromString(signed.body)
    change(statement)
    signed.CopyFrom(sign(world.members.credential(signer, role), statement))
    return view


def keep_only(view, names):
    kept = [one for one in view.board if Statement.FromString(one.body).author in names]
    del view.board[:]
    view.board.extend(kept)
    return view


def refuses(world, view, match):
    with pytest.raises(ProtocolError, match=match):
        world.silos["a"].step(view)


def test_the_seeds_of_the_output_key_reach_the_aggregator_only_sealed(world, monkeypatch):
    reveal, sent = Attempt._reveal, {}

    def watched(attempt):
        sent[attempt._seed] = reveal(attempt)
        return sent[attempt._seed]

    monkeypatch.setattr(Attempt, "_reveal", watched)
    view_in(world, Phase.PHASE_UPLOAD)
    seen = b"".join(statement.SerializeToString() for statement in sent.values())
    assert len(sent) == 4 and not [seed for seed in sent if seed in seen]


def test_a_roster_under_the_sites_least_is_refused(world):
    refuses(
        world, keep_only(view_in(world, Phase.PHASE_COMMIT), "ab"), "2 contributors, and this site needs 3"
    )


def test_a_pinned_member_that_the_job_did_not_invite_cannot_stand_in(world):
    refuses(world, resigned(world, view_in(world, Phase.PHASE_COMMIT), "outsider", str), "not a member")


def test_only_a_silos_certificate_speaks_for_a_silo(world):
    view = resigned(world, view_in(world, Phase.PHASE_COMMIT), "b", str, Role.ANALYST)
    refuses(world, view, "forged statement")


def test_an_altered_statement_is_refused(world):
    view = view_in(world, Phase.PHASE_COMMIT)
    view.board[1].body = view.board[1].body[:-1] + bytes([view.board[1].body[-1] ^ 1])
    refuses(world, view, "signature does not match")


def test_statements_of_an_earlier_attempt_are_refused(world):
    earlier = view_in(world, Phase.PHASE_COMMIT)
    world.restart_aggregator()
    view = view_in(world, Phase.PHASE_COMMIT)
    view.board[1].CopyFrom(earlier.board[1])
    refuses(world, view, "replayed")


def test_a_silo_that_trained_from_another_model_is_refused(world):
    view = view_in(world, Phase.PHASE_COMMIT)
    refuses(
        world, resigned(world, view, "b", lambda said: said.join.ClearField("start")), "another job or model"
    )


def test_the_roster_cannot_shrink_within_an_attempt(world):
    refuses(world, keep_only(view_in(world, Phase.PHASE_UPLOAD), "abc"), "roster changed")


def test_a_key_share_must_be_the_one_committed_to(world):
    view = view_in(world, Phase.PHASE_UPLOAD)
    other = Statement.FromString(view.board[0].body).reveal.key_share
    refuses(
        world,
        resigned(world, view, "b", lambda said: setattr(said.reveal, "key_share", other)),
        "committed to",
    )


def test_no_share_is_made_unless_all_signed_one_manifest(world):
    view = view_in(world, Phase.PHASE_SHARE)
    refuses(
        world, resigned(world, view, "b", lambda said: said.manifest.sum_digests.pop()), "shown another sum"
    )


def test_no_share_is_made_for_a_ciphertext_outside_the_manifest(world):
    view, link = view_in(world, Phase.PHASE_SHARE), world.silos["a"].link
    honest = link.get_chunk
    link.get_chunk = lambda request: bytes(len(honest(request)))
    refuses(world, view, "forged sum")


def test_a_spoiled_result_is_not_taken_for_a_model(world):
    view, link = view_in(world, Phase.PHASE_DECODE), world.silos["a"].link
    honest = link.get_chunk
    link.get_chunk = lambda request: bytes(len(honest(request)))
    refuses(world, view, "noise")
    assert world.silos["a"].journal.checkpoint().round == 0


def test_a_disclosed_sum_binds_the_silo_after_the_aggregator_forgets_it(world):
    world.silos["a"].step(view_in(world, Phase.PHASE_SHARE))
    record = world.store.get(world.job)
    record.ClearField("pinned")
    world.store.save(record)
    world.restart_aggregator()
    world.silos["a"].restart()
    with pytest.raises(PolicyError, match="already decrypted from this starting model"):
        world.run(only="abc")


def test_no_share_leaves_before_its_disclosure_is_on_disk(world):
    view, silo, sent = view_in(world, Phase.PHASE_SHARE), world.silos["a"], []
    honest, silo.link.put_chunk = silo.link.put_chunk, sent.append
    with silo.database.transaction() as connection:
        (pages,) = connection.execute("PRAGMA page_count").fetchone()
        connection.execute(f"PRAGMA max_page_count = {pages}")
        connection.execute(
            "CREATE TEMP TRIGGER filler AFTER INSERT ON disclosures "
            "BEGIN UPDATE disclosures SET updates = zeroblob(100000); END"
        )
    with pytest.raises(UnavailableError, match="full"):
        silo.step(view)
    assert not sent
    silo.database.write("DROP TRIGGER filler")
    silo.link.put_chunk = honest
    assert world.run().stage == Stage.STAGE_RELEASED


def test_asking_for_a_share_out_of_turn_raises(world):
    silo = world.silos["a"]
    attempt = Attempt(silo.credential, silo.terms, silo.journal.checkpoint(), 1, b"update")
    attempt.disclose(silo.journal.disclose)
    with pytest.raises(RunError, match="before its disclosure was on disk"):
        attempt.share(0, b"")


def test_a_checkpoint_goes_only_to_a_member_of_the_job(world):
    world.run(lambda status: status.round == 2)
    view = world.silos["a"].link.view()
    want = Statement(job=world.job, round=2)
    want.want.exchange_key = bytes(range(32))
    view.wants.append(sign(world.members.credential("outsider"), want))
    refuses(world, view, "not a member")
