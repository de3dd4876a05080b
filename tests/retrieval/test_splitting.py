"""Passages hold every word, fit the encoder, and end where the document's own parts do."""

import json
import random
import shutil

from reticent.retrieval import Index
from reticent.retrieval.encoder import DualEncoder
from reticent.retrieval.splitting import PassageSize, split
from retrieval.parts import document


def passages(text, tokens=20, **more):
    return [piece.passage for piece in split(document("1", text, **more), PassageSize(tokens))]


def test_every_character_is_kept_once_in_passages_of_bounded_size():
    draw = random.Random(0)
    pieces = ["word ", "End. ", "\n", "心", "x" * 700, " " * 900, "\n\n# Part\n", "\f", "\r\n\r\n"]
    for _ in range(40):
        weights = [200, draw.choice([0, 20]), 2, draw.choice([0, 300]), 1, 1, 2, 1, 1]
        text = "a" + "".join(draw.choices(pieces, k=draw.randrange(600), weights=weights))
        texts = [passage.text for passage in passages(text, 160)]
        assert "".join("".join(texts).split()) == "".join(text.split())
        assert all(0 < len(one) <= 2000 and len(one.split()) <= 200 for one in texts)


def test_each_passage_of_a_table_has_its_header():
    header = "| Drug | Dose |\n| --- | --- |\n"
    rows = [f"| drug{n} | {n} mg |" for n in range(12)]
    found = passages("Doses follow.\n\n" + header + "\n".join(rows) + "\n\n" + "Then rest. " * 20)
    for row in rows:
        (holder,) = (one for one in found if row in one.text.splitlines())
        assert holder.text.count(header) == 1
    assert len([one for one in found if header in one.text]) > 2 and header not in found[-1].text


def test_a_passage_knows_its_page_and_the_headings_above_it():
    body = "Some words of text here. " * 3
    text = f"# Sepsis\n\n{body}\n\n## Adults\n\n{body}\f\f{body}\n\n## Children\n\n{body}\f"
    assert [(one.page, one.section) for one in passages(text)] == [
        (1, "Sepsis"),
        (1, "Sepsis > Adults"),
        (3, "Sepsis > Adults"),
        (3, "Sepsis > Children"),
    ]
    assert [one.page for one in passages(body)] == [None]


def test_later_passages_are_searched_with_the_names_at_the_top():
    last = passages("Patient: Maria Lopez\nMRN: 1234567\n\n" + "She slept well. " * 20)[-1]
    assert "Maria Lopez" in last.content and "1234567" in last.content and "Lopez" not in last.text


def test_the_encoder_reads_every_token_of_a_passage_and_no_more_than_its_own_limit(tiny_encoder, tmp_path):
    folder = shutil.copytree(tiny_encoder, tmp_path / "model")
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 48}))
    encoder = DualEncoder(str(folder), passage_prefix="context : ")
    assert len(encoder.query.tokens("pain " * 100)) == 48
    labs, title = "2031-03-01 08:15 K=3.3mmol/L\n" * 9, "chest " * 150
    size = PassageSize(200, encoder.passage_limit, encoder.token_ends)
    for piece in split(document("1", labs, title=title), size):
        assert len(encoder.token_ends(f"context : {piece.encoded}")) + 2 <= 48
        assert piece.encoded.endswith(piece.passage.text)
    index = Index.create(tmp_path / "index", tmp_path / "state", "exact", encoder)
    index.add([document("a", labs + "cough", title=title), document("b", labs + "pain", title=title)])
    scores = {name: {hit.score for hit in index.search(["pain"], k=99)[0] if hit.id == name} for name in "ab"}
    assert scores["a"] != scores["b"]
