"""What you may not read changes nothing."""

import math
import random
import shutil
from collections import Counter

import numpy as np
import pytest

from members import WORDS
from reticent.errors import RunError
from reticent.retrieval import Filter, Index
from reticent.retrieval.answering import Answerer
from reticent.retrieval.documents import Answer
from reticent.retrieval.search import compressed
from reticent.retrieval.support.check import SupportCheck
from retrieval.history import CALLERS, History
from retrieval.parts import WordEmbedder, document, make_index, reopen


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("method", ["exact", "bm25", "compressed", "hybrid"])
def test_a_caller_gets_the_ids_and_scores_of_an_index_that_only_held_what_they_may_read(
    tmp_path, method, seed
):
    history, compared = History(tmp_path, method, WordEmbedder(), seed), 0
    for step in range(1, 25):
        history.step()
        queries = [history.words(1, 3) for _ in range(history.random.choice([1, 9]))]
        found = {groups: history.index.search(queries, groups, 4) for groups in CALLERS}
        for groups in CALLERS if step % 6 == 0 else ():
            assert found[groups] == history.only_for(groups).search(queries, groups, 4)
            compared += sum(map(len, found[groups]))
    assert compared > 40


class FirstWords:
    """A plain extractive reader."""

    def query_encoder(self, base):
        return None

    def answer(self, question, passages, max_new_tokens, base):
        return Answer(" ".join(passages[-1].text.split()[:2]), passages)


def test_reranking_filters_listing_and_abstention_depend_only_on_what_the_caller_may_read(
    tmp_path, tiny_reranker
):
    history = History(tmp_path, "hybrid", WordEmbedder(), 0, reranker=tiny_reranker)
    model, found, reordered = history.index.reranker(), Counter(), 0

    def seen(index, groups, queries):
        filters = Filter(), Filter("P3"), Filter(metadata={"Ward": "A"})
        checks = SupportCheck(), SupportCheck(model, model, margin=4)
        return (
            [index.search(queries, groups, 4, only=only) for only in filters],
            [index.documents(groups, only=only) for only in filters],
            [Answerer(index, FirstWords(), groups, support=check).ask(queries) for check in checks],
        )

    for step in range(1, 13):
        history.step()
        history.index.search(
            ["pain"], only=Filter(metadata={"ward": "a"})
        )  # so that its postings must follow
        for groups in CALLERS if step == 12 else ():
            queries = [
                history.words(1, 3),
                f"{history.words(1)} of patient p{step // 2}",
                "pain of patient p99",
            ]
            whole = seen(history.index, groups, queries)
            assert whole == seen(history.only_for(groups), groups, queries)
            found.update((number, one.found) for number, answers in enumerate(whole[2]) for one in answers)
            plain = reopen(tmp_path / "index", reranker="none").search(queries, groups, 4)
            reordered += [hit.id for hit in plain[0]] != [hit.id for hit in whole[0][0][0]]
    assert len(found) == 4 and reordered  # each check both gave answers and held some back


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """More passages than the compressed index shortlists, many of them alike, and 12 that few may read."""
    draw, words = random.Random(0), [f"{word}{n}" for word in WORDS for n in range(4)]
    texts = [" ".join(draw.choices(words, k=draw.choice([1, 6, 6]))) for _ in range(3000)]
    groups = ["rare"] * 12 + ["heart", "lung"] * 1494
    documents = [document(f"d{n:04}", *pair) for n, pair in enumerate(zip(texts, groups, strict=True))]
    folder = tmp_path_factory.mktemp("crowd") / "index"
    Index.create(folder, folder.parent / "state", "exact", WordEmbedder(), language="none").add(documents)
    return folder, documents, texts[100:120]


def test_exact_search_returns_what_brute_force_does(crowd):
    folder, documents, queries = crowd
    index, embedder = reopen(folder), WordEmbedder()
    readable = [one for one in documents if "heart" in one.readers]
    vectors = embedder.passages([one.text for one in readable]).astype(np.float64)
    together = index.search(queries, ["heart"], 3)
    for query, hits in zip(queries, together, strict=True):
        scores = (vectors * embedder.queries([query])[0]).sum(axis=1)
        best = sorted(zip(-scores, (one.id for one in readable), strict=True))[:3]
        assert [(-hit.score, hit.id) for hit in hits] == best
        assert index.search([query], ["heart"], 3) == [hits]


def test_the_compressed_index_learns_nothing_from_other_passages(crowd, tmp_path, monkeypatch):
    folder, documents, queries = crowd
    alone = make_index(tmp_path / "index", "compressed")
    alone.add(one for one in reversed(documents) if "heart" in one.readers)
    found = reopen(folder, method="compressed").search(queries, ["heart"], 10)
    assert found == alone.search(queries, ["heart"], 10)
    assert found == reopen(folder).search(queries, ["heart"], 10)
    # Shortlists so short that both stages cut, and miss some of the best: the misses must agree too.
    for name, value in (("_SHORTLIST", 0), ("_PER_HIT", 1), ("_COARSE", 2)):
        monkeypatch.setattr(compressed, name, value)
    rough = reopen(folder, method="compressed").search(queries, ["heart"], 10)
    assert found != rough == alone.search(queries, ["heart"], 10)
    assert {len(hits) for hits in rough} == {10}


@pytest.mark.parametrize("method", ["exact", "compressed"])
def test_k_allowed_passages_come_back_when_the_nearest_are_all_forbidden(crowd, method):
    folder, documents, queries = crowd
    index = reopen(folder, method=method)
    for hits in index.search(queries, ["Rare "], 10):
        assert len(hits) == 10
        assert {hit.id for hit in hits} <= {one.id for one in documents[:12]}
    assert index.search(queries[:1], [], 10) == [[]]


@pytest.mark.parametrize("method", ["exact", "compressed", "hybrid"])
def test_ties_go_by_id_however_many_there_are(tmp_path, method):
    index = make_index(tmp_path / "index", method)
    index.add(document(f"d{n:03}", "the same") for n in reversed(range(600)))
    assert [hit.id for hit in index.search(["the same"], k=2)[0]] == ["d000", "d001"]


def test_hybrid_is_the_mean_of_two_rankings_each_scaled_over_its_first_fifty(crowd):
    folder, _, queries = crowd
    query, expected = max(queries, key=len), Counter()
    for method in ("exact", "bm25"):
        (hits,) = reopen(folder, method=method).search([query], ["lung"], 50)
        expected.update(
            {h.id: (h.score - hits[-1].score) / (hits[0].score - hits[-1].score) / 2 for h in hits}
        )
    (hits,) = reopen(folder, method="hybrid").search([query], ["lung"], 5)
    assert {hit.id: hit.score for hit in hits} == pytest.approx(dict(expected.most_common(5)))


def test_bm25_follows_its_formula_over_the_callers_passages(crowd):
    folder, documents, queries = crowd
    bags = {one.id: Counter(one.text.split()) for one in documents if "lung" in one.readers}
    mean = sum(bag.total() for bag in bags.values()) / len(bags)
    query = max(queries, key=len)
    for hit in reopen(folder, method="bm25").search([query], ["lung"], 5)[0]:
        bag, expected = bags[hit.id], 0
        for word in query.split():
            having = sum(word in other for other in bags.values())
            idf = math.log(1 + (len(bags) - having + 0.5) / (having + 0.5))
            expected += idf * bag[word] * 2.2 / (bag[word] + 1.2 * (0.25 + 0.75 * bag.total() / mean))
        assert hit.score == pytest.approx(expected, rel=1e-12)


def test_files_from_two_backups_give_an_error_and_no_restricted_passage(tmp_path):
    index = make_index(tmp_path / "index")
    index.add([document("a", "leaflet")])
    older = (tmp_path / "index/index.sqlite").read_bytes()
    index.erase("id", "a")
    index.add([document("b", "diagnosis", "heart")])
    index.close()
    (tmp_path / "index/index.sqlite").write_bytes(older)
    shutil.rmtree(tmp_path / "state")
    with pytest.raises(RunError, match="one backup"):
        reopen(tmp_path / "index", new_log=True).search(["diagnosis"])
