"""An answer cites the passage that supports it, or says that none does."""

import shutil
from dataclasses import replace

import pytest
from huggingface_hub import constants

from reticent.errors import InputError
from reticent.retrieval import Filter, Index
from reticent.retrieval.answering import AMBIGUOUS, NOT_FOUND, Answerer
from reticent.retrieval.documents import Answer
from reticent.retrieval.splitting import PassageSize, split
from reticent.retrieval.support.check import SupportCheck, open_support_check
from reticent.retrieval.support.people import AskedAbout
from retrieval.parts import WordEmbedder, document, make_index
from retrieval.test_commands import index as command

SLEEP = "She slept well. " * 20
CHEN = (
    "Patient: CHEN, Maria J.\nMRN: 4471203, age 43, bed 7\nAttending: Dr. Ana Lopez\n"
    f"Next of kin: John Smith (husband)\n\n{SLEEP}Warfarin 5 mg for 12 weeks."
)


def read(question, text, subject="", tokens=20, title=""):
    """What is left of the last passage, and the question as it is then put."""
    pieces = split(document("1", text, title=title), PassageSize(tokens))
    passages = [replace(piece.passage, subject=subject) for piece in pieces]
    reading = AskedAbout(question, None, lambda _: passages).read(passages[-1])
    return reading and (reading.passage.text, reading.question)


HERS = [
    "Maria Chen",
    "maria chen",
    "Mrs Chen",
    "M. Chen",
    "Chen, Maria",
    "MRN 4471203",
    "the patient in bed 7",
    "chen",
]
OTHERS = [
    *("Maria Lopez", "maria lopez", "MARIA LOPEZ", "Ana Lopez", "lopez"),  # with her doctor's surname
    *(
        "John Smith",
        "Mr Chen",
        "Wei Chen",
        "Maria K. Chen",
        "W. Chen",
        "Okafor",
        "mr okafor",
        "garcia",
        "white",
        "mark",
    ),
    *("Indira Lopez", "Indira Pergande", "Gandhi", "hope lopez"),
    *(
        "P0043",
        "patient 43",
        "pt 5",
        "MRN 7",
        "MRN 42",
        "MRN 4471204",
        "the patient in bed 12",
        "Maria Chen (MRN 99)",
    ),
]


@pytest.mark.parametrize("tokens", [20, 200])
@pytest.mark.parametrize("subject", ["P0042", ""])
def test_a_passage_about_someone_else_supports_nothing(subject, tokens):
    by_id = ["patient P0042", "p-0042", "patient 42"]
    for form in ("What is {}'s warfarin dose?", "How much warfarin does {} take?", "what dose is {} on"):
        asked = {who: read(form.format(who), CHEN, subject, tokens) for who in (*HERS, *by_id, *OTHERS)}
        assert [who for who in asked if asked[who]] == HERS + by_id * bool(subject)
        assert {one[1] for one in asked.values() if one} == {form.format("the patient")}


@pytest.mark.parametrize("tokens", [20, 200])
@pytest.mark.parametrize("subject", ["", "P1; P2"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Maria Lopez, bed 1", "John Smith, bed 2"),
        ("Chidi Okafor, MRN 55501", "Bed 2: John Smith"),
        ("Chidi Okafor, MRN 55501", "Yasti Ziegert, MRN 88231"),
        ("Maria Lopez", "John Smith"),
    ],
)
def test_in_a_list_of_people_each_has_only_their_own_part(first, second, subject, tokens):
    text = f"{first}: on amoxicillin.\n{second}: stable. {SLEEP}Warfarin 5 mg."
    for who in (*first.split(", "), "P1"):
        assert "Warfarin" not in (read(f"What is {who}'s dose?", text, subject, tokens) or [""])[0]
    own, _ = read(f"What is {second.split(': ')[-1].split(',')[0]}'s dose?", text, subject, tokens)
    assert "Warfarin" in own and "amoxicillin" not in own


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("What are the visiting hours on Sunday?", "Visitors may come every day."),
        ("What is the Max dose of paracetamol in April?", "A patient may take 4 g of paracetamol a day."),
        ("Is 5000 mg above the limit?", "The limit is 4 g."),
        ("Who approves transfers above 10000?", "A customer's transfer above $10,000 needs a manager."),
        (
            "What treats Renal Artery Stenosis?",
            "A patient with stenosis of the renal arteries needs a stent.",
        ),
        ("john smith warfarin dose pls", "Patient: John Smith\nWarfarin 5 mg"),
        ("John Smith INR", "Patient: John Smith\nINR 2.5"),
        ("what is John Smith DOB", "Patient: John Smith\nDOB: 1 May 1950"),
        ("What did Dr Lopez prescribe?", "Patient: John Smith. Dr. Ana Lopez prescribed warfarin."),
        ("Who is Maria Chen's next of kin?", CHEN.partition(SLEEP)[0]),
        ("When did Peyton Manning retire?", "After two titles, Manning retired in 2016."),
        ("What is the dose of vitamin B12?", "A patient gets 1 mg of vitamin B12."),
    ],
)
def test_an_everyday_question_keeps_its_passage_whole(question, text):
    assert read(question, text, tokens=200)[0] == text.strip()


def test_a_note_is_not_about_someone_who_was_only_spoken_with():
    assert read("What is John Smith's dose?", "Discussed with John Smith. The dose is 5 mg.", "P1") is None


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
        ("Maria Lopez", False),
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
    assert answerer.ask(["What is Maria Chen's metoprolol dose?"])[0].found is False
    for subject, found in (("P1", True), ("P2", False)):
        limited = Answerer(index, Saying("5 mg"), only=Filter(subject), support=SupportCheck())
        assert limited.ask(["What is the warfarin dose?"])[0].found == found


def test_a_question_about_nobody_is_answered_from_a_guideline_before_a_record(tmp_path):
    index, reader = make_index(tmp_path / "index", "hybrid"), Saying("10 mg")
    index.add([*CHARTS, document("guide", "The first dose of warfarin is 10 mg.")])
    (answer,) = Answerer(index, reader, support=SupportCheck()).ask(["What is the first dose of warfarin?"])
    assert reader.shown == [hit.id for hit in answer.citations] == ["guide"]


def test_a_name_that_two_subjects_have_gets_no_answer(tmp_path):
    (index := make_index(tmp_path / "index", "hybrid")).add(CHARTS)
    index.add([document("twin", "Maria Lopez takes warfarin, at a dose of 2 mg.", subject="P3")])
    answerer = Answerer(index, Saying("2 mg"), support=SupportCheck())
    either, one = answerer.ask([f"What is the warfarin dose of Maria Lopez{id}?" for id in ("", " (P3)")])
    assert (either.text, either.found, one.text) == (AMBIGUOUS, False, "2 mg")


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
