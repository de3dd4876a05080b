"""An answer cites the passage that supports it, or says that none does."""

import shutil
from dataclasses import replace

import pytest
from huggingface_hub import constants

from reticent.errors import InputError
from reticent.retrieval import Filter, Index
from reticent.retrieval.answering import NOT_FOUND, Answerer
from reticent.retrieval.documents import Answer
from reticent.retrieval.splitting import PassageSize, split
from reticent.retrieval.support.check import SupportCheck, open_support_check
from retrieval.parts import WordEmbedder, document, make_index
from retrieval.test_commands import index as command

CHEN = (
    "Patient: CHEN, Maria J.\nMRN: 4471203\nAttending: Dr. Ana Lopez\n\n"
    + "She slept well. " * 20
    + "Warfarin 5 mg."
)


def last_passage(text, subject):
    return replace(split(document("1", text), PassageSize(20))[-1].passage, subject=subject)


@pytest.mark.parametrize(
    ("who", "fits"),
    [
        ("Maria Chen", True),
        ("maria chen", True),
        ("Mrs Chen", True),
        ("patient P0042", True),
        ("p-0042", True),
        ("MRN 4471203", True),
        ("the patient", True),
        ("Maria Lopez", False),  # her first name, and her doctor's surname
        ("maria lopez", False),
        ("MARIA LOPEZ", False),
        ("Ana Lopez", False),
        ("mr okafor", False),
        ("Okafor", False),
        ("Wei Chen", False),
        ("lopez", False),
        ("P0043", False),
        ("patient 43", False),
        ("MRN 4471204", False),
    ],
)
def test_a_passage_about_someone_else_supports_nothing(who, fits):
    passage = last_passage(CHEN, subject="P0042")
    for question in (f"What is {who}'s warfarin dose?", f"How much warfarin does {who} take?"):
        assert SupportCheck().asked_about(question).fits(passage) == fits


@pytest.mark.parametrize("subject", ["", "P1; P2"])
def test_in_a_list_of_people_a_passage_speaks_only_for_those_whom_it_names(subject):
    text = "Maria Chen is in bed 1. " + "She slept well. " * 20 + "\n\nJohn Smith takes warfarin 5 mg."
    passage = last_passage(text, subject=subject)
    asked = {
        who: SupportCheck().asked_about(f"What is {who}'s dose?")
        for who in ("Maria Chen", "P1", "John Smith")
    }
    assert [who for who, about in asked.items() if about.fits(passage)] == ["John Smith"]


def test_a_record_is_asked_about_its_patient_unless_it_names_someone_else():
    about = SupportCheck().asked_about("What is Mrs Maria Chen's dose?")
    assert about.unnamed(last_passage(CHEN, subject="P0042")) == "What is the patient's dose?"
    assert about.unnamed(last_passage("Jane Roe, sister of Maria Chen, takes 5 mg.", subject="P1")) is None


class Saying:
    """A reader that says what it is told to, whatever the passages hold."""

    def __init__(self, text):
        self.text, self.shown = text, []

    def query_encoder(self, base):
        return None

    def answer(self, question, passages, max_new_tokens, base):
        self.shown += (hit.id for hit in passages)
        return Answer(self.text, passages)


CHARTS = [
    document("chen", "Maria Chen takes warfarin, at a dose of 5 mg a day.", subject="P1"),
    document("lopez", "Maria Lopez takes warfarin, at a dose of 7.5 mg a day.", subject="P2"),
    document("lopez-2", "Maria Lopez went home on Friday.", subject="P2"),
]


@pytest.mark.parametrize(
    ("said", "found"),
    [
        ("7.5 mg", True),
        ("She takes 7.5mg of warfarin", True),
        ("5 mg", False),
        ("Two blue tablets", False),
        ("", False),
    ],
)
def test_an_answer_is_given_only_if_its_numbers_and_words_are_in_a_cited_passage(tmp_path, said, found):
    (index := make_index(tmp_path / "index", "hybrid")).add(CHARTS)
    reader = Saying(said)
    (answer,) = Answerer(index, reader, support=SupportCheck()).ask(["What is Maria Lopez's warfarin dose?"])
    assert reader.shown == ["lopez"]
    assert (answer.text, answer.found) == (said if found else NOT_FOUND, found)
    assert [hit.id for hit in answer.citations] == ["lopez"] * found


def test_an_erased_patients_dose_is_not_found_and_no_other_is_shown(tmp_path):
    (index := make_index(tmp_path / "index", "hybrid")).add(CHARTS)
    index.erase("subject", "P2")
    answerer = Answerer(index, Saying("5 mg"), support=SupportCheck())
    assert answerer.ask(["What is Maria Lopez's warfarin dose?"]) == [Answer(NOT_FOUND, [], found=False)]
    for subject, found in (("P1", True), ("P2", False)):
        limited = Answerer(index, Saying("5 mg"), only=Filter(subject), support=SupportCheck())
        assert limited.ask(["What is the warfarin dose?"])[0].found == found


def test_a_site_without_the_new_models_makes_an_index_and_checks_by_words(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("reticent.retrieval.index.DEFAULT_ENCODER", "words")
    index = Index.create(tmp_path / "index", tmp_path / "state", embedder=WordEmbedder())
    assert (index.method, index.reranker()) == ("hybrid", None)
    assert open_support_check(None, index) == SupportCheck()
    assert "no reranker" in caplog.text and "shared words alone" in caplog.text
    with pytest.raises(InputError, match="no cached copy"):
        open_support_check("some/checker", index)


def test_an_index_refuses_a_reranker_that_has_changed_and_says_how_to_go_on(tmp_path, tiny_reranker):
    folder = shutil.copytree(tiny_reranker, tmp_path / "model")
    Index.create(tmp_path / "index", tmp_path / "state", embedder=WordEmbedder(), reranker=str(folder))
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("1e-12", "1e-06"))
    with pytest.raises(InputError, match=r"has changed.*`none`"):
        Index(tmp_path / "index").reranker()
    assert Index(tmp_path / "index", reranker="none").reranker() is None


@pytest.mark.slow
def test_with_the_default_models(tmp_path):
    rows = [f'{one.id},{one.subject},"{one.text}"' for one in CHARTS]
    leaflet = "leaflet,,People who take warfarin need a blood test every month."
    (file := tmp_path / "charts.csv").write_text("\n".join(["id,subject,text", *rows, leaflet]))
    command("add", tmp_path / "ix", file, "--readers", "public")
    command("erase", tmp_path / "ix", "--subject", "P1")
    cited = {
        "What is Maria Lopez's warfarin dose?": ["lopez"],
        "How often do people on warfarin need a blood test?": ["leaflet"],
        "What is Maria Chen's warfarin dose?": [],
        "what dose of warfarin is okafor on": [],
        "What is Maria Lopez's metoprolol dose?": [],
        "What is Maria Lopez allergic to?": [],
        "Who won the World Cup?": [],
    }
    (file := tmp_path / "questions.txt").write_text("\n".join(cited))
    results = command("ask", tmp_path / "ix", "--queries", file, "--reader", "google/flan-t5-small")[
        "results"
    ]
    assert {one["query"]: [hit["id"] for hit in one["citations"]] for one in results} == cited
    assert [one["found"] for one in results] == [*map(bool, cited.values())]
    assert "7.5" in results[0]["answer"]
