"""Probabilities, thresholds and influences; a row as a tool call; and the report's figures."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from loans import LOANS, PLANTS, schema_of
from reticent.errors import InputError
from reticent.experts.released import open_expert
from reticent.report.model import _pool
from reticent.tables.expert import ExpertCard
from reticent.tables.prediction import Threshold, predict
from reticent.tables.tool import row_of, tool_definition
from reticent.tables.utility import table_utility

VISITS = """
name: visits
features:
  Blood pressure: {type: number, range: [50, 250], missing: [-999], required: true}
  seen: {type: date, range: [2015-01-01, 2025-01-01]}
  smoker: {type: category, values: [N, Y]}
  floor: {type: category, values: [1, 2]}
label: {name: returns, values: [yes, no]}
"""


@pytest.fixture(scope="module")
def expert(loans_run):
    return open_expert(loans_run)[0]


def test_a_threshold_moves_the_label_and_not_the_probabilities(expert):
    rows = [{"Income": float(income)} for income in range(2000, 3000, 50)]
    plain = predict(expert, rows)
    assert [one.label for one in plain] == expert.predict(rows)
    for limit in (0, 0.2, 0.8):
        found = predict(expert, rows, Threshold(limit))
        assert [one.probabilities for one in found] == [one.probabilities for one in plain]
        assert [one.label == "yes" for one in found] == [one.probabilities["yes"] >= limit for one in plain]


def test_the_positive_label_is_the_yes_or_must_be_named():
    assert Threshold(0.3).place(schema_of(VISITS).label) == 0
    assert Threshold(0.3, "LATE").place(schema_of(PLANTS).label) == 2
    with pytest.raises(InputError, match="name one of: early, earlier, late"):
        Threshold(0.3).place(schema_of(PLANTS).label)
    for probability, positive in ((1.5, None), (float("nan"), None), (None, "yes")):
        with pytest.raises(InputError, match="threshold"):
            Threshold.given(probability, positive)


def test_an_influence_is_the_change_in_log_odds_from_leaving_the_feature_out(expert):
    row = {"Income": 3000.0, "Region": "south"}
    whole, without = predict(expert, [row, {"Region": "south"}])
    odds = [np.log(one.probabilities["yes"] / one.probabilities["no"]) for one in (whole, without)]
    assert list(whole.influences) == ["Income", "Region"]
    assert whole.influences["Income"] == pytest.approx(odds[0] - odds[1], abs=1e-4)


def test_auc_and_balanced_accuracy_agree_with_scikit_learn_and_need_enough_rows():
    rng = np.random.default_rng(0)
    labels, chances = rng.choice(3, 90, p=[0.7, 0.2, 0.1]), rng.dirichlet([1, 1, 1], 90)
    utility = table_utility(np.log(chances), labels)
    assert utility.auc == pytest.approx(roc_auc_score(labels, chances, multi_class="ovr"))
    assert utility.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, chances.argmax(axis=1)))
    few = table_utility(np.log(chances[:30]), np.array([0] * 26 + [1] * 4))
    assert (few.auc, few.balanced_accuracy) == (None, None)
    other = utility.model_copy(update={"auc": 1.0, "tokens": 10})
    assert _pool([utility, few, other]).auc == pytest.approx(0.9 * utility.auc + 0.1)


def test_required_is_no_part_of_a_digest_until_it_is_set():
    plain = schema_of(LOANS)
    assert "required" not in plain.model_dump_json()
    assert schema_of(LOANS.replace("[0, 9]", "[0, 9], required: false")).digest == plain.digest
    assert schema_of(LOANS.replace("[0, 9]", "[0, 9], required: true")).digest != plain.digest


def test_only_a_card_with_a_required_feature_has_the_newer_format():
    assert [ExpertCard(schema=schema_of(text), privacy=None).format for text in (LOANS, VISITS)] == [1, 2]


def test_a_tools_arguments_become_a_row():
    schema = schema_of(VISITS)
    parameters = tool_definition(schema)["function"]["parameters"]
    assert (parameters["required"], parameters["properties"]["smoker"]["enum"]) == (
        ["Blood_pressure"],
        ["N", "Y"],
    )
    arguments = {"Blood_pressure": "120", "seen": "2021-07-03", "SMOKER": True, "floor": 2}
    assert list(row_of(schema, arguments).values()) == [120, 2021.5, "Y", "2"]
    assert list(row_of(schema, {"Blood pressure": -999, "seen": 2019, "floor": None}).values()) == [
        None,
        2019,
        None,
        None,
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"secret": 1},
        {"smoker": "secret"},
        {"Blood_pressure": "12 secret"},
        {"Blood_pressure": True},
        {"Blood_pressure": float("nan")},
        {"Blood_pressure": ["secret"]},
        {"Blood_pressure": 90, "Blood pressure": 95},
        {"seen": "secret"},
    ],
)
def test_a_bad_argument_is_refused_and_not_quoted(arguments):
    with pytest.raises(InputError) as refusal:
        row_of(schema_of(VISITS), arguments)
    assert "secret" not in str(refusal.value)
