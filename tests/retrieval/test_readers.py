"""Encoders and readers, on tiny real networks."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from reticent.errors import InputError
from reticent.retrieval import Hit, Index
from reticent.retrieval.answering import Answerer
from reticent.retrieval.encoder import DualEncoder
from reticent.retrieval.reader.opening import open_reader
from reticent.retrieval.reader.raffle import FusionInDecoder
from retrieval.history import CALLERS, History
from retrieval.parts import document, make_index
from retrieval.tiny_networks import make_network


def test_pooling_is_contrievers_unless_the_models_files_say_otherwise(tiny_encoder, tmp_path):
    texts = ["left knee pain", "fever"]
    batch = AutoTokenizer.from_pretrained(tiny_encoder)(texts, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(tiny_encoder)(**batch).last_hidden_state.detach()
    mask = batch.attention_mask[..., None]
    assert np.allclose(
        DualEncoder(str(tiny_encoder)).passages(texts), (states * mask).sum(1) / mask.sum(1), atol=1e-5
    )
    folder = shutil.copytree(tiny_encoder, tmp_path / "model")
    modules = [
        {"type": f"st.models.{kind}", "path": kind} for kind in ("Transformer", "Pooling", "Normalize")
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text('{"pooling_mode_cls_token": true, "include_prompt": true}')
    expected = torch.nn.functional.normalize(states[:, 0])
    assert np.allclose(DualEncoder(str(folder)).queries(texts), expected, atol=1e-5)
    (folder / "modules.json").write_text(json.dumps([*modules, {"type": "st.models.Dense", "path": "2"}]))
    with pytest.raises(InputError, match="no layer after it"):
        DualEncoder(str(folder))


def test_an_index_refuses_any_encoder_but_its_own_wherever_that_lies(tiny_encoder, tmp_path):
    own = shutil.copytree(tiny_encoder, tmp_path / "own")
    index = make_index(tmp_path / "index", embedder=DualEncoder(str(own)))
    index.use(DualEncoder(str(tiny_encoder)))
    for other in ({"pooling": "cls"}, {"query_prefix": "query: "}):
        with pytest.raises(InputError, match="was made with the encoder"):
            index.use(DualEncoder(str(own), **other))
    make_network(own, "bert", seed=1)
    with pytest.raises(InputError, match="was made with the encoder"):
        Index(tmp_path / "index").search(["fever"])
    two = DualEncoder(str(tiny_encoder), query_name=str(own))
    assert not np.allclose(two.queries(["fever"]), two.passages(["fever"]))
    assert DualEncoder(like=two.binding).binding == two.binding


@torch.no_grad()
def test_fusion_equals_transformers_own_scores_over_the_joined_states(tiny_t5):
    fusion = FusionInDecoder(str(tiny_t5), None)
    passages = [Hit("a", 0, "left knee pain 4", "", 1), Hit("b", 0, "fever", "rash", 1)]
    states = fusion.encode("acute pain", passages)
    assert torch.allclose(states[1], fusion.encode("acute pain", passages[1:])[0], atol=1e-5)
    joined = fusion.model.get_encoder()(input_ids=torch.tensor([[1]]))
    joined.last_hidden_state = torch.cat(states)[None]
    targets = [fusion.target(answer) for answer in ("mild cough 1 2", "dose", "knee knee")]
    sums = fusion.log_likelihoods([torch.cat(states)] * 3, targets)
    for target, scores, total in zip(targets, fusion.score(states, targets), sums, strict=True):
        loss, logits = fusion.model(encoder_outputs=joined, labels=torch.tensor([target]))[:2]
        assert torch.isclose(total, -loss * len(target))
        logits = logits[0]
        assert np.allclose(
            scores.logprobs, logits.log_softmax(-1)[range(len(target)), target][:-1], atol=1e-5
        )


@torch.no_grad()
@pytest.mark.parametrize(
    "stored", [{}, {"num_beams": 3}, {"no_repeat_ngram_size": 1}, {"forced_eos_token_id": 1}]
)
def test_fusion_decodes_greedily_whatever_the_models_files_ask_for(tiny_t5, tmp_path, stored):
    folder = shutil.copytree(tiny_t5, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | stored))
    (folder / "generation_config.json").write_text(json.dumps(stored))
    fusion = FusionInDecoder(str(folder), None)
    # With tied embeddings, a random T5 only repeats its start token.
    head = torch.randn(fusion.model.lm_head.weight.shape, generator=torch.Generator().manual_seed(0))
    fusion.model.lm_head.weight = torch.nn.Parameter(head)
    states, tokens = fusion.encode("acute pain", [Hit("a", 0, "left knee pain 4", "", 1)]), [0]
    for _ in range(12):
        output = fusion.model(encoder_outputs=(states[0][None],), decoder_input_ids=torch.tensor([tokens]))
        tokens.append(int(output.logits[0, -1].argmax()))
    expected = fusion.tokenizer.decode_continuation([], tokens[1:]).strip()
    assert expected and fusion.generate(states, 12) == (expected, False)
    head[1] = 2 * head[tokens[1]]  # now the end of text comes first
    assert fusion.generate(states, 1) == ("", True)


@pytest.mark.parametrize("method", ["exact", "bm25"])
def test_a_callers_answers_are_those_of_an_index_that_only_held_what_they_may_read(
    tmp_path, tiny_encoder, tiny_t5, method
):
    from reticent.inference import Query

    history = History(tmp_path, method, DualEncoder(str(tiny_encoder)), seed=7)
    reader = open_reader(str(tiny_t5), history.index)
    for _ in range(12):
        history.step()
    questions, likelihoods = [history.words(3) for _ in range(3)], set()
    for groups in CALLERS:
        real, alone = (Answerer(index, reader, groups) for index in (history.index, history.only_for(groups)))
        assert real.ask(questions, 4) == alone.ask(questions, 4)
        queries = [Query(question, ("mild pain",)) for question in questions]
        scores = [b"".join(s[0].logprobs.tobytes() for s in one.score(queries)) for one in (real, alone)]
        assert scores[0] == scores[1]
        likelihoods.add(scores[0])
    assert len(likelihoods) > 1  # the reader does read what it is given


def test_a_causal_reader_cites_only_the_passages_that_fitted(tmp_path, tiny_folder):
    index = make_index(tmp_path / "index")
    index.add(document(f"d{n}", f"pain {n} " + "zq " * 60) for n in range(5))
    (answer,) = Answerer(index, open_reader(str(tiny_folder), index), k=5).ask(["pain"], 4)
    assert answer.passages == index.search(["pain"], k=2)[0]
