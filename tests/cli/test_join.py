"""Joining by one file each way, and `reticent start`."""

import base64
import hashlib
import json
import os
import random
import re
import signal
import socket
import struct
import subprocess
import textwrap
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from members import command, write_notes
from reticent.errors import InputError
from reticent.identity import CertificateAuthority, TrustStore
from reticent.identity.pem import read_certificate
from reticent.identity.trust import fingerprint
from reticent.settings.loader import load_settings, parse_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.retrieval import RetrieverConfig
from reticent.settings.service import AnalystConfig, ExpertConfig, SiloConfig
from reticent.site.joining import files
from reticent.site.joining.editing import SettingsFile
from reticent.site.joining.member import Acceptance
from reticent_cli.commands import join
from reticent_cli.main import app
from sites import eventually

ANSWER = Path("hub/hub-answer.txt")
LISTENING = re.compile(r"the (aggregator|auditor|silo) of \w+ is listening")


def run(*words, answers=None):
    commands = join.app if words[0] == "join" else app  # building all the others takes most of the time
    done = CliRunner().invoke(commands, list(map(str, words)), input=answers, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(*words, answers=None):
    """The error of a command that changes nothing."""
    before = everything()
    with pytest.raises(InputError) as error:
        run(*words, answers=answers)
    assert everything() == before
    return str(error.value)


def told(*folders):
    """What the owners would say on the phone."""
    roots = (read_certificate(Path(folder, "pki/root.crt")) for folder in folders)
    return [f"--fingerprint={fingerprint(root)}" for root in roots]


def admit(*names):
    for name in names:
        if not Path(name).exists():
            run("join", "request", name)
    run("join", "admit", *(f"{name}/{name}-request.txt" for name in names), *told(*names), "--dir", "hub")


def accept(*words, answer=ANSWER):
    return "join", "accept", answer, "--dir", "a", *words


def pinned(name="a"):
    return TrustStore(Path(name, "pki")).institutions()


def peers():
    return load_settings(Path("a/site.yaml"), SitePolicy).peers


def rewritten(**changes):
    """An answer with other contents, and a digest that fits them."""
    text = ANSWER.read_text()
    body = re.search(r"-\n([^-]+)-", text)[1]
    data = json.dumps(json.loads(base64.b64decode(body)[:-32]) | changes).encode()
    block = base64.encodebytes(data + hashlib.sha256(data).digest()).decode()
    (path := Path("rewritten.txt")).write_text(text.replace(body, block))
    return path


def with_member(name, member):
    answer = files.read_answer(ANSWER)
    members = (*(one for one in answer.members if one.name != name), member)
    ANSWER.write_text(files.answer_text(replace(answer, members=members)))


def false_member(name):
    return files.Member(CertificateAuthority.create(Path("false", name), name).root)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def answered():
    run("join", "host", "hub", "--aggregator", "aggregator.example.org:7440")
    admit("a", "b")


def test_a_member_joins_with_de_identification_manual_approval_and_a_console(answered):
    done = run(*accept(), answers="y\nYes\n")
    assert all(flag.partition("=")[2] in done.stderr for flag in told("hub", "b"))
    assert "pki issue officer --api-key --holder" in done.stdout and "min_contributors" in done.stderr
    assert pinned() == ["a", "b", "hub"] and peers() == ("b",)
    policy, silo = (
        load_settings(Path("a/site.yaml"), SitePolicy),
        load_settings(Path("a/silo.yaml"), SiloConfig),
    )
    assert policy.data.deidentify and policy.approval.jobs == policy.approval.releases == "manual"
    assert (silo.host.name, silo.host.address) == ("hub", "aggregator.example.org:7440")
    assert silo.console.https == "127.0.0.1:7452"
    assert load_settings(Path("a/analyst.yaml"), AnalystConfig).host == silo.host
    assert load_settings(Path("hub/expert.yaml"), ExpertConfig).host == silo.host
    assert load_settings(Path("a/retriever.yaml"), RetrieverConfig).auditor == silo.auditor


def test_the_ports_are_consecutive_and_are_named():
    assert "17450 to 17458" in run("join", "request", "a", "--port", 17450).stdout
    texts = "".join(path.read_text() for path in Path("a").glob("*.yaml"))
    assert set(map(int, re.findall(r"127\.0\.0\.1:(\d+)", texts))) == set(range(17450, 17459))
    assert "lower --port" in refused("join", "request", "b", "--port", 65530)


def test_nothing_is_pinned_until_every_new_fingerprint_is_confirmed(answered):
    for answers in (None, "\n", "y\nn\n", "y\n"):
        assert "not confirmed" in refused(*accept(), answers=answers)
    assert "root of b was not confirmed" in refused(*accept(*told("hub")), answers="y\ny\n")
    assert "64 hexadecimal" in refused(*accept(*(flag[:-1] for flag in told("hub", "b"))))
    run("join", "request", "c")
    assert "not confirmed" in refused("join", "admit", "c/c-request.txt", "--dir", "hub")
    as_openssl_prints = (":".join(textwrap.wrap(flag[-64:].upper(), 2)) for flag in told("hub", "b"))
    run(*accept(*(f"--fingerprint={one}" for one in as_openssl_prints)))


def test_the_host_cannot_slip_in_a_false_root(answered):
    with_member("b", false_member("b"))
    assert "none was given for b" in refused(*accept(*told("hub", "b")))
    admit()
    run(*accept(*told("hub", "b")))
    for name, words in (("a", "your own name"), ("B", "already pinned for b"), ("hub", "pinned for hub")):
        admit()
        with_member(name.lower(), false_member(name))
        assert words in refused(*accept(), answers="y\n")


def test_a_second_request_under_a_members_name_replaces_nothing(answered):
    run("join", "request", "c")
    run("join", "request", "a", "--out", "other")
    words = "join", "admit", "c/c-request.txt", "other/a-request.txt", "--dir", "hub", *told("c", "other")
    assert "already pinned for a" in refused(*words)


def test_a_later_member_is_added_and_the_sites_own_choices_stay(answered):
    run(*accept(*told("hub", "b")))
    site, silo = Path("a/site.yaml"), Path("a/silo.yaml")
    site.write_text(site.read_text().replace('["b"]', "[]") + "# b is left out on purpose\n")
    silo.write_text(silo.read_text().replace("aggregator.example.org", "gateway.example.org"))
    before = site.read_text(), silo.read_text()
    admit("null", "d")
    done = run(*accept(*told("null"), "--without", "d"))
    assert (site.read_text(), silo.read_text()) == (
        before[0].replace("peers: []", 'peers: ["null"]'),
        before[1],
    )
    assert peers() == ("null",) and pinned() == ["a", "b", "hub", "null"]
    assert "keeps gateway.example.org" in done.stderr and "b is pinned, and not in `peers`" in done.stderr
    run("pki", "trust", "--remove", "b", "--dir", "hub")
    admit()
    assert "--remove b" in run(*accept("--without", "d")).stderr and "b" in pinned()


def test_an_edit_made_while_the_question_waits_is_not_lost(answered):
    acceptance = Acceptance(Path("a"), ANSWER)
    Path("a/site.yaml").write_text("max_rounds: 5\n")
    with pytest.raises(InputError, match="edited meanwhile"):
        acceptance.apply([flag[-64:] for flag in told("hub", "b")])
    assert pinned() == ["a"]


def test_revocations_travel_in_the_answer_and_an_old_answer_undoes_none(answered):
    for role in ("reader", "curator"):
        Path("old.txt").write_bytes(ANSWER.read_bytes())
        listed = run("pki", "revoke", f"b/pki/{role}.pem", "--dir", "b").stdout.strip()
        run("pki", "trust", listed, "--dir", "hub")
        admit()
    run(*accept(*told("hub", "b")))
    run(*accept(answer="old.txt"))
    assert len(TrustStore(Path("a/pki")).revoked("b")) == 2
    (b,) = [one for one in files.read_answer(ANSWER).members if one.name == "b"]
    with_member("b", replace(false_member("b"), revocations=b.revocations))
    assert "did not sign its revocation list" in refused(*accept())


def test_an_answer_that_is_for_others_is_refused(answered):
    run("join", "request", "c")
    assert "has not admitted c" in refused("join", "accept", ANSWER, "--dir", "c")
    assert "no host yet" in refused("start", "--dir", "c")
    run(*accept(*told("hub", "b")))
    assert "names the host hub" in refused(*accept(answer=rewritten(host="b")))
    assert "join admit" in refused(*accept(answer="b/b-request.txt"))


def test_a_folder_from_init_takes_an_answer(answered):
    run("init", "institution", "c", "--host", "hub")
    run("pki", "trust", "c/c.crt", "--dir", "hub")
    admit()
    run("join", "accept", ANSWER, "--dir", "c", *told("hub", "a", "b"))
    assert load_settings(Path("c/site.yaml"), SitePolicy).peers == ("a", "b")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"address": 'x"}\nsite: /other.yaml #:1'}, "address"),
        ({"address": "unix:/run/some.sock:1"}, "address"),
        ({"tls_name": "a\nb: c"}, "address"),
        ({"host": "../hub"}, "host's own root"),
        ({"proxy": "http://elsewhere:1"}, "did not write"),
        ({"members": [{"root": "text", "revocations": None}]}, "other than a member's root"),
        ({"format": 2, "more": 1}, "upgrade"),
    ],
)
def test_what_an_answer_holds_stays_text(answered, changes, words):
    assert words in refused(*accept(*told("hub", "b"), answer=rewritten(**changes)))


def test_a_file_survives_mail_and_windows_and_damage_is_named(answered):
    text, expected, path = ANSWER.read_text(), files.read_answer(ANSWER), Path("saved.txt")
    quoted_request = textwrap.indent(Path("a/a-request.txt").read_text(), "> ")
    for data in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        f"Grüße,\n{textwrap.indent(text, '> > ')}\n-- \nRené".encode("cp1252"),
        "\n\n".join(textwrap.wrap(text, 40)).replace(" ", "\u00a0").encode(),
        (text + quoted_request + text).encode(),
    ):
        path.write_bytes(data)
        assert files.read_answer(path) == expected
    for changed, words in (
        (text[:-200], "cut off or changed"),
        (text[:400] + "AB"[text[400] == "A"] + text[401:], "cut off or changed"),
        (text + rewritten(address="other:1").read_text(), "2 different answers"),
        (text + " " * files.MAX_BYTES, "larger than the limit"),
        ("", "no line BEGIN"),
    ):
        path.write_text(changed)
        assert words in refused(*accept(answer=path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "had"),
    [
        ("# é\npeers: [b, ]  # ours\nmax_rounds: 5\n", ("b",)),
        ("peers: [\n  b,  # ours\n]\n", ("b",)),
        ("peers:\r\n  - b  # ours\r\n  # - c\r\nmax_rounds: 5\r\n", ("b",)),
        ("peers:\n- b", ("b",)),
        ("peers:   # none yet\nmax_rounds: 5\n", ()),
        ("---\naudit:\n  repeats: 3  # ours\n...\n", ()),
        ('{"max_rounds": 5}', ()),
        ("# nothing yet", ()),
    ],
)
def test_peers_are_added_by_inserting_text_alone(text, had, encoding):
    (path := Path("site.yaml")).write_bytes(text.encode(encoding))
    path.chmod(0o640)
    SettingsFile.read(path).adding("peers", ["no", "007"]).save()
    before = parse_settings(text, SitePolicy, origin="")
    assert load_settings(path, SitePolicy) == before.model_copy(update={"peers": (*had, "no", "007")})
    after = iter(path.read_bytes().decode(encoding))
    assert all(character in after for character in text) and path.stat().st_mode & 0o777 == 0o640


def test_a_list_that_another_key_shares_is_not_added_to(answered):
    Path("a/site.yaml").write_text("submitters: &trusted [x]\npeers: *trusted\n")
    assert "cannot be added to" in refused(*accept(*told("hub", "b")))


def free_ports(count):
    """The first of so many in a row, below those that the kernel hands out."""
    while True:
        first = random.SystemRandom().randrange(20000, 32000)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


@contextmanager
def started(name, services):
    """Gives the command, and its children once they all listen."""
    log = Path(f"{name}.log")
    with log.open("w") as output, subprocess.Popen(command("start"), cwd=name, stderr=output) as process:
        try:
            eventually(
                lambda: len(set(LISTENING.findall(log.read_text()))) == services or process.poll() is not None
            )
            assert process.poll() is None, log.read_text()
            yield process, psutil.Process(process.pid).children()
        finally:
            process.kill()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
def test_from_nothing_to_a_healthy_site_and_no_service_outlives_start():
    port = free_ports(14)
    run("join", "host", "hub", "--aggregator", f"127.0.0.1:{port}")
    run("join", "request", "a", "--port", port + 5)
    admit("a", "b", "c")
    run(*accept(*told("hub", "b", "c")))
    write_notes(Path("a/notes.csv"), 20, 0)
    (model := Path("a/model")).mkdir()
    for name, data in (
        ("config.json", b"{}"),
        ("tokenizer.json", b"{}"),
        ("model.safetensors", struct.pack("<Q", 2) + b"{}"),
    ):
        (model / name).write_bytes(data)
    text = Path("a/site.yaml").read_text().replace("models: []", "models: [model]")
    text = text.replace("datasets: {}\n#", "datasets:\n").replace(", identifiers: [name, mrn]", "")
    Path("a/site.yaml").write_text(text.replace("\ndata:\n", "\ndata:\n  ner_model: model\n"))

    with started("hub", 1) as (host, (aggregator,)), started("a", 2) as (site, services):
        checks = json.loads(run("doctor", "--config", "a/silo.yaml", "--json").stdout)["checks"]
        assert [one for one in checks if one["status"] != "ok" and one["check"] != "disk"] == []
        assert any("the silo is running" in one["cause"] for one in checks)
        site.send_signal(signal.SIGTERM)
        assert site.wait() == 0 and all(map(is_gone, services))
        assert all(
            '"stopped"' in Path(f"a/state/{one}/actions.jsonl").read_text() for one in ("silo", "auditor")
        )
        os.kill(host.pid, signal.SIGKILL)
        eventually(lambda: is_gone(aggregator))


def test_start_stops_the_others_and_ends_with_the_cause_when_one_fails():
    port = free_ports(14)
    run("join", "host", "hub", "--aggregator", f"127.0.0.1:{port}")
    run("join", "request", "a", "--port", port + 5)
    Path("a/silo.yaml").unlink()
    Path("hub/aggregator.yaml").rename("a/aggregator.yaml")  # this folder has no certificate for it
    done = subprocess.run(command("start", "--dir", Path("a").absolute()), capture_output=True, text=True)
    assert done.returncode == 2
    assert re.match(
        r"error: the aggregator stopped.*cannot read .*aggregator\.pem", done.stderr.splitlines()[-1]
    )
    config = str(Path("a/auditor.yaml").absolute())
    assert not [one for one in psutil.process_iter(["cmdline"]) if config in (one.info["cmdline"] or ())]
