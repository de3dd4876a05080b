import json
import pickle
import shutil
import threading
from contextlib import contextmanager
from functools import cache
from itertools import cycle

import jsonschema
import numpy as np
import openai
import pytest
from cryptography import x509
from openapi_spec_validator import validate
from prometheus_client import REGISTRY, generate_latest
from safetensors.numpy import save

from loans import LOANS, schema_of, train_loans
from members import Members
from reticent import api
from reticent.errors import InputError, PolicyError, UnavailableError
from reticent.experts.answers import UNCLAIMED, ExpertAnswer
from reticent.experts.check import check_expert
from reticent.experts.released import open_expert
from reticent.experts.remote import ExpertClient
from reticent.experts.router import ExpertRouter
from reticent.federation.withdrawals import WithdrawalFeed
from reticent.identity import CertificateAuthority, Role, TrustStore
from reticent.identity.pem import PEM, read_certificate
from reticent.identity.statements import sign
from reticent.progress import silent
from reticent.release.evidence import Evidence, model_digest
from reticent.settings.service import ExpertConfig, Host
from reticent.simulation.ports import free_addresses
from reticent.tables.expert import CARD, WEIGHTS
from reticent.v1.expert_pb2 import PublishRequest
from reticent.v1.statement_pb2 import Candidate, Finding, Statement, Verdict, Withdrawal
from reticent_expert import service
from reticent_expert.store import ExpertStore
from serving_clients import openai_client
from sites import Site, eventually

JOB = "1" * 32
QUESTION = "Income: 4400, Region: north. Was it repaid?"


class Consortium:
    def __init__(self, folder, llm, encoder):
        self.members = Members(folder, ["host", "bank", "other"])
        self.members.authorities["host"].issue(Role.EXPERT, hosts=["127.0.0.1"])
        self.config = ExpertConfig(
            pki=self.members.pki("host"),
            state=folder / "state",
            listen=free_addresses(1)[0],
            model=str(llm),
            encoder=str(encoder),
            steps=2,
            serving={"https": free_addresses(1)[0]},
        )

    def client(self, name, role):
        return ExpertClient(self.config.listen, "host", self.members.credential(name, role))

    def flags(self, name):
        return [self.config.listen, "--pki", self.members.pki(name), "--institution", "host"]

    @contextmanager
    def running(self):
        stop = threading.Event()
        thread = threading.Thread(target=service.run, args=(self.config, stop))
        thread.start()
        try:
            while thread.is_alive():
                try:
                    self.client("host", Role.READER).experts()
                    break
                except UnavailableError:
                    stop.wait(0.1)
            yield
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def consortium(tmp_path, tiny_folder, encoder_folder, frozen, loans_attachment):
    made = Consortium(tmp_path, tiny_folder, encoder_folder)
    loans_attachment.write(made.config.state / "attachments" / schema_of(LOANS).digest, *frozen)
    return made


def test_an_expert_is_replaced_while_it_answers_and_outlives_a_restart(
    consortium, command, loans_run, reversed_run
):
    reader, heard, done = consortium.client("other", Role.READER), [], threading.Event()

    def keep_asking():
        while not done.wait(0.1):
            try:
                heard.append(reader.ask(QUESTION).text)
            except Exception as error:
                heard.append(error)

    with consortium.running():
        command("publish", loans_run, *consortium.flags("bank"))
        assert reader.ask(QUESTION).text == "yes"
        asking, stages = threading.Thread(target=keep_asking), []
        asking.start()
        while not heard:
            done.wait(0.05)
        consortium.client("bank", Role.SILO).publish(reversed_run, lambda *update: stages.append(update))
        done.set()
        asking.join()
        assert heard[0] == "yes" and set(heard) <= {"yes", "no"}
        assert stages == []
    with consortium.running():
        (result,) = json.loads(command("ask", *consortium.flags("other"), QUESTION, "--json"))["results"]
        assert (result["answer"], result["epsilon"], result["missing"]) == ("no", 8, ["Children"])
        assert (result["unit"], result["unenforced"], result["contributors"]) == ("record", False, ["bank"])
        python = api.Client(
            expert=consortium.config.listen, pki=consortium.members.pki("other"), institution="host"
        )
        assert [one.name for one in python.experts()] == ["loans"]
        assert python.ask_expert(QUESTION).text == "no"
        assert consortium.client("bank", Role.READER).inference("").generate([QUESTION], 4) == ["no"]
        pki = consortium.members.pki("host")
        with openai_client(consortium.config.serving.https, pki, pem=pki / "reader.pem") as client:
            assert [model.id for model in client.models.list()] == ["experts", "loans"]
            ask = client.chat.completions.create
            chat = ask(model="experts", messages=[{"role": "user", "content": QUESTION}])
            assert (chat.choices[0].message.content, chat.features["Income"]) == ("no", 4400)
            chat = ask(model="experts", messages=[{"role": "user", "content": "Hello"}], max_tokens=3)
            assert chat.expert is None
        assert REGISTRY.get_sample_value("reticent_expert_answers_total", {"expert": "loans"}) >= 4


def test_a_chat_asks_back_and_a_tool_call_is_answered_until_the_expert_is_withdrawn(
    consortium, loans_run, caplog
):
    pki, unsure = consortium.members.pki("host"), "Income: 150, region north, 3777. Was it repaid?"
    caplog.set_level("DEBUG", "reticent")
    caplog.set_level("DEBUG", "reticent_expert")
    with (
        consortium.running(),
        openai_client(consortium.config.serving.https, pki, pem=pki / "reader.pem") as client,
    ):
        consortium.client("bank", Role.SILO).publish(loans_run)

        def chat(*turns):
            roles = cycle(["user", "assistant"])
            messages = [{"role": next(roles), "content": turn} for turn in turns]
            reply = client.chat.completions.create(model="experts", messages=messages, max_tokens=2)
            return reply.choices[0].message.content

        def post(path, **body):
            return client.post(f"/experts/{path}", body=body, cast_to=object)

        back = chat(unsure)
        assert '"3777" was not used' in back and "Is that right?" in back
        assert chat(unsure, back, "go ahead") == "no"
        assert chat(QUESTION, "yes", "What if the income is 200?") == "no"
        assert chat("Hello").startswith(UNCLAIMED)

        (tool,) = client.get("/experts/tools", cast_to=object)["tools"]
        row = {"Income": 4400, "Region": "north"}
        jsonschema.validate(row, tool["function"]["parameters"])
        called, asked = (
            post("predict", expert=tool["function"]["name"], row=row),
            post("ask", question=QUESTION),
        )
        assert (called["answer"], called["doubts"], called["missing"]) == ("yes", [], ["Children"])
        assert called["probabilities"] == asked["probabilities"]
        assert post("predict", expert="loans", row=row, threshold=0, positive="no")["answer"] == "no"
        assert "outside its range" in post("predict", expert="loans", row={"Income": 1e6})["doubts"][0]
        with pytest.raises(openai.BadRequestError, match="must be one of: north, south"):
            post("predict", expert="loans", row={"Region": "3777"})
        validate(client.get(f"https://{consortium.config.serving.https}/openapi.json", cast_to=object))

        python = api.Client(expert=consortium.config.listen, pki=pki)
        assert python.ask_expert(QUESTION).details() | {"text": "yes"} == asked
        later = python.ask_expert("and in the south?", history=[QUESTION], threshold=0, positive="no")
        assert (later.label, later.features["Income"], later.sources["Region"]) == ("no", 4400, "south")
        several = python.ask_expert("Who repaid, income 100 in the north or income 900 in the south?")
        assert (several.label, several.expert.name, several.probabilities) == (None, "loans", {})

        consortium.client("bank", Role.SILO).withdraw("loans")
        with pytest.raises(openai.NotFoundError):
            post("predict", expert="loans", row=row)
        assert client.get("/experts/tools", cast_to=object) == {"tools": []}
    assert "Income" not in caplog.text + generate_latest().decode()


def test_what_is_refused_leaves_the_running_expert(consortium, command, loans_run, reversed_run, tmp_path):
    silo = consortium.client("bank", Role.SILO)
    pickled, swapped = (shutil.copytree(loans_run, tmp_path / name) for name in ("pickled", "swapped"))
    (pickled / "model" / WEIGHTS).write_bytes(pickle.dumps({}))
    shutil.copy(reversed_run / "verdicts.json", swapped)
    wider = train_loans(tmp_path / "wider", LOANS.replace("5000", "6000"))
    with consortium.running():
        served = silo.publish(loans_run)
        for client, run, cause in (
            (silo, pickled, "not the model that the verdicts are for"),
            (silo, swapped, "not the model that the verdicts are for"),
            (silo, wider, "schema does not match"),
            (consortium.client("other", Role.SILO), reversed_run, "belongs to others"),
            (consortium.client("bank", Role.READER), reversed_run, "may not call"),
        ):
            with pytest.raises(InputError, match=cause):
                client.publish(run)
        with pytest.raises(PolicyError):
            consortium.client("other", Role.SILO).withdraw("loans")
        answer = consortium.client("host", Role.READER).ask(QUESTION)
        assert (answer.text, answer.expert, served.contributors) == ("yes", served, ("bank",))
        assert len(list((consortium.config.state / "runs").iterdir())) == 1

        (listed,) = json.loads(command("list", *consortium.flags("other"), "--json"))["experts"]
        assert (listed["name"], listed["model_digest"]) == ("loans", served.model_digest)
        assert command("withdraw", "loans", *consortium.flags("bank")) == "Withdrew loans.\n"
        assert command("list", *consortium.flags("other")) == "No experts.\n"
        stages = []
        silo.publish(wider, lambda stage, *_: stages.append(stage))
        assert "training the encoder" in stages


def test_the_auditor_tells_the_passed_expert_from_another(consortium, command, loans_run, reversed_run):
    with consortium.running():
        consortium.client("bank", Role.SILO).publish(loans_run)
        assert json.loads(command("check", loans_run, *consortium.flags("bank"), "--json"))["passed"]
        command("check", reversed_run, *consortium.flags("bank"), code=3)
        # A service that reports the right digest, and computes with other weights.
        claimed = open_expert(loans_run)[1]
        found = check_expert(consortium.client("bank", Role.AUDITOR), open_expert(reversed_run)[0], claimed)
        assert found.same_terms
        assert found.rows_that_differ > 60
        assert not found.passed
        # One that scores rows rightly, and gives no question a label.
        client, evasive = consortium.client("bank", Role.AUDITOR), ExpertAnswer("", claimed, doubts=("No.",))
        client.ask = lambda *_, **__: evasive
        assert check_expert(client, *open_expert(loans_run)).answers_that_differ == 8


def request_for(run, members=None, signers=()):
    """The run as it is, or as if bank and other had trained it and these auditors had passed it."""
    card, weights = ((run / "model" / name).read_bytes() for name in (CARD, WEIGHTS))
    evidence = (run / "verdicts.json").read_bytes()
    if signers:
        candidate = Candidate(model_digest=model_digest(run / "model"), contributors=["bank", "other"])
        statement = Statement(job=JOB, verdict=Verdict(candidate=candidate, finding=Finding.FINDING_PASS))
        signed = [sign(members.credential(name, Role.AUDITOR), statement) for name in signers]
        roots = {name: members.authorities[name].root.public_bytes(PEM).decode() for name in signers}
        verdicts = [one.SerializeToString() for one in signed]
        evidence = Evidence(job=JOB, verdicts=verdicts, roots=roots).model_dump_json().encode()
    return PublishRequest(card=card, weights=weights, evidence=evidence)


def silo_of(consortium, name):
    return read_certificate(consortium.members.pki(name) / "silo.pem")


def revoke(consortium, name, role):
    members = consortium.members
    revocations = members.authorities[name].revoke(read_certificate(members.pki(name) / f"{role}.pem"))
    TrustStore(members.pki("host")).add_revocations(x509.load_pem_x509_crl(revocations.read_bytes()))


def open_shelf(consortium, frozen, **changes):
    router, config = ExpertRouter(*frozen), consortium.config.model_copy(update=changes)
    return ExpertStore(config, consortium.members.credential("host", Role.EXPERT), router), router


def test_a_federated_expert_needs_every_contributors_pinned_auditor(consortium, frozen, loans_run):
    members, (store, router) = consortium.members, open_shelf(consortium, frozen)

    def publish(publisher, *signers):
        return store.publish(request_for(loans_run, members, signers), silo_of(consortium, publisher), silent)

    with pytest.raises(PolicyError, match="no valid verdict of other"):
        publish("bank", "bank")
    with pytest.raises(PolicyError, match="did not contribute"):
        publish("host", "bank", "other")
    assert publish("bank", "bank", "other").contributors == ("bank", "other")
    TrustStore(members.pki("host")).drop("other")
    store.review()
    assert not router.experts
    with pytest.raises(PolicyError, match="no root is pinned for other"):
        publish("bank", "bank", "other")


def test_a_contributors_withdrawal_reaches_the_service_through_the_aggregator(consortium, frozen, loans_run):
    members, host = consortium.members, Host(name="host", address=free_addresses(1)[0])
    shared = request_for(loans_run, members, ["bank", "other"])
    open_shelf(consortium, frozen)[0].publish(shared, silo_of(consortium, "bank"), silent)
    consortium.config, reader = (
        consortium.config.model_copy(update={"host": host}),
        consortium.client("bank", Role.READER),
    )
    withdrawal = Statement(job=JOB, withdrawal=Withdrawal(reason="wrong", recipients=["bank", "other"]))
    with Site(members, "host", host.address).serving("aggregator"), consortium.running():
        assert len(reader.experts()) == 1
        WithdrawalFeed(host, members.credential("other")).send(withdrawal)
        eventually(lambda: not reader.experts())
    with pytest.raises(PolicyError, match="other withdrew"):
        open_shelf(consortium, frozen)[0].publish(shared, silo_of(consortium, "bank"), silent)


def test_one_contributor_neither_takes_a_shared_name_nor_undoes_a_withdrawal(
    consortium, frozen, loans_run, reversed_run
):
    shared, (store, _) = (
        request_for(loans_run, consortium.members, ["bank", "other"]),
        open_shelf(consortium, frozen),
    )
    store.publish(shared, silo_of(consortium, "bank"), silent)
    with pytest.raises(PolicyError, match="other contributed to the running expert"):
        store.publish(request_for(reversed_run), silo_of(consortium, "bank"), silent)
    store.withdraw("loans", "other")
    restarted, router = open_shelf(consortium, frozen)
    with pytest.raises(PolicyError, match="other withdrew this expert"):
        restarted.publish(shared, silo_of(consortium, "bank"), silent)
    restarted.publish(shared, silo_of(consortium, "other"), silent)
    restarted.publish(shared, silo_of(consortium, "bank"), silent)
    assert list(router.experts) == ["loans"]


@pytest.mark.parametrize(("signers", "role"), [((), "silo"), (("bank", "other"), "auditor")])
def test_an_expert_stops_when_the_certificate_that_vouches_for_it_is_revoked(
    consortium, frozen, loans_run, signers, role
):
    store, router = open_shelf(consortium, frozen)
    store.publish(request_for(loans_run, consortium.members, signers), silo_of(consortium, "bank"), silent)
    revoke(consortium, "bank", role)
    store.review()
    assert not router.experts


def test_an_expert_does_not_outlive_its_publishers_root(consortium, frozen, loans_run, tmp_path):
    (store, router), trust = open_shelf(consortium, frozen), TrustStore(consortium.members.pki("host"))
    store.publish(request_for(loans_run), silo_of(consortium, "bank"), silent)
    trust.drop("bank")
    trust.pin(CertificateAuthority.create(tmp_path / "new", "bank").root)
    store.review()
    assert not router.experts


@pytest.mark.parametrize("role", ["silo", "auditor"])
def test_nothing_is_published_for_one_who_is_revoked_while_it_attaches(consortium, frozen, loans_run, role):
    shutil.rmtree(consortium.config.state / "attachments")
    store, router = open_shelf(consortium, frozen)
    request, once = request_for(loans_run, consortium.members, ["bank", "other"]), cache(revoke)
    with pytest.raises(PolicyError, match=r"was revoked|no valid verdict of bank"):
        store.publish(request, silo_of(consortium, "bank"), lambda *_: once(consortium, "bank", role))
    assert not router.experts and not (consortium.config.state / "experts.json").exists()


@pytest.mark.parametrize(
    ("weights", "cause"),
    [(pickle.dumps({}), "safetensors"), (save({"0.weight": np.zeros((1, 1), np.float32)}), "shapes")],
    ids=["pickle", "shape"],
)
def test_signed_weights_that_are_not_the_schemas_are_refused(
    consortium, frozen, loans_run, tmp_path, weights, cause
):
    (store, router), silo = open_shelf(consortium, frozen), silo_of(consortium, "bank")
    served = store.publish(request_for(loans_run), silo, silent)
    (shutil.copytree(loans_run, tmp_path / "bad") / "model" / WEIGHTS).write_bytes(weights)
    with pytest.raises(InputError, match=cause):
        store.publish(request_for(tmp_path / "bad", consortium.members, ["bank", "other"]), silo, silent)
    assert router.ask(QUESTION).expert == served


def test_a_silo_sends_no_expert_that_its_own_roots_do_not_bear_out(consortium, command, loans_run, tmp_path):
    run, members = shutil.copytree(loans_run, tmp_path / "shared"), consortium.members
    (run / "verdicts.json").write_bytes(request_for(run, members, ["bank", "other"]).evidence)
    TrustStore(members.pki("bank")).drop("other")
    with pytest.raises(PolicyError, match="no root is pinned for other"):
        command("publish", run, *consortium.flags("bank"))


def test_the_service_holds_no_more_than_its_limit(consortium, frozen, loans_run, tmp_path):
    (store, _), silo = open_shelf(consortium, frozen, max_experts=1), silo_of(consortium, "bank")
    store.publish(request_for(loans_run), silo, silent)
    second = train_loans(tmp_path / "run", LOANS.replace("name: loans", "name: debts"))
    with pytest.raises(InputError, match="max_experts"):
        store.publish(request_for(second), silo, silent)


def test_the_host_chooses_its_publishers_and_keeps_the_name_that_routes(consortium, frozen, tmp_path):
    request = request_for(train_loans(tmp_path / "run", LOANS.replace("name: loans", "name: experts")))
    store, _ = open_shelf(consortium, frozen, publishers=("bank",))
    with pytest.raises(PolicyError, match="`publishers` does not list other"):
        store.publish(request, silo_of(consortium, "other"), silent)
    with pytest.raises(InputError, match="stands for all the experts"):
        store.publish(request, silo_of(consortium, "bank"), silent)
