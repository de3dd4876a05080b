"""The rules of reading, with an encoder that only tells words apart and a pointer that was never trained."""

from datetime import date
from random import Random

import pytest
import torch

from loans import make_tiny_encoder, schema_of
from reticent.experts.encoder import ExpertEncoder
from reticent.experts.reading.chat import read_chat
from reticent.experts.reading.evidence import Evidence
from reticent.experts.reading.reader import QuestionReader
from reticent.experts.word_embedder import WordEmbedder

GYM = """
name: gym
description: whether a member renews
features:
  age: {type: number, range: [16, 100]}
  sex: {type: category, values: [female, male]}
  weight_kg: {type: number, range: [30, 250]}
  income: {type: number, range: [0, 900000], description: income in dollars a year}
  exercise: {type: number, range: [0, 60], description: hours of exercise per week}
  children: {type: number, range: [0, 9]}
  joined: {type: date, range: [2000-01-01, 2030-01-01]}
  marital: {type: category, values: [married, never married, divorced]}
  plan: {type: category, values: [basic, premium, family pass]}
  insurance: {type: category, values: [none, private, public]}
  visits: {type: category, values: [0-4, 5-9, 10+]}
  locker: {type: category, values: [yes, no]}
  trainer: {type: category, values: [yes, no]}
label: {name: renews, values: [no, yes]}
"""
CLAIMS = """
name: claims
features:
  driver_age: {type: number, range: [17, 95]}
  sex: {type: category, values: [F, M]}
  salt: {type: number, range: [0, 300]}
  load: {type: number, range: [40, 250]}
  floor: {type: number, range: [10, 400], description: floor in square metres}
  policy: {type: number, range: [0, 30], description: number of policy changes}
  systolic: {type: number, range: [70, 220], description: systolic blood pressure}
  mass: {type: number, range: [10, 60], description: index before pregnancy}
  police: {type: category, values: [yes, no]}
label: {name: fraud, values: [no, yes]}
"""
ENGLISH = "dogs finished grandson doctor default loan wait mean unknown born half maybe widow"
JUMBLE = """45 0 1e99 -3 2.5 2021-13-40 a an no not sorry or and to per / : , . ? ( $ £ ' m f kg lbs hours
    week year old half one twice born her husband she is who why how model locker visits married
    income 5-9 é"""
CASE = "A married woman, 45, exercises 3 hours a week, premium. Will she renew?"


@pytest.fixture(scope="module")
def reader_of(tmp_path_factory):
    embedder = WordEmbedder(str(make_tiny_encoder(tmp_path_factory.mktemp("gym"), GYM + CLAIMS + ENGLISH)))

    def make(schema):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return QuestionReader(ExpertEncoder(schema_of(schema), embedder), embedder)

    return make


@pytest.fixture(scope="module")
def reader(reader_of):
    return reader_of(GYM)


@pytest.mark.parametrize(
    ("question", "row"),
    [
        ("45yo F, 5h/wk, 70kg. renew?", {"age": 45, "sex": "female", "exercise": 5, "weight_kg": 70}),
        ("32M/basic/2kids", {"age": 32, "sex": "male", "plan": "basic", "children": 2}),
        ("age41 wt=80 inc=62k locker=N", {"age": 41, "weight_kg": 80, "income": 62000, "locker": "no"}),
        (
            "maried, premuim, wieght 90, 2 childern",
            {"marital": "married", "plan": "premium", "weight_kg": 90, "children": 2},
        ),
        ("familypass, locker no trainer yes", {"plan": "family pass", "locker": "no", "trainer": "yes"}),
        ("not married, no locker or trainer", {"marital": "never married", "locker": "no", "trainer": "no"}),
        ("doesn't have children, no insurance", {"children": 0, "insurance": "none"}),
        ("basic rather than premium, locker unknown", {"plan": "basic"}),
        ("aged 52, sorry 62, basic, I mean premium", {"age": 62, "plan": "premium"}),
        (
            "basic, no wait it's premium, married, no I mean divorced",
            {"plan": "premium", "marital": "divorced"},
        ),
        ("income is 70k not 80k", {"income": 70000}),
        ("earns $2,000 a month, 176 lbs", {"income": 24000, "weight_kg": 79.8}),
        ("exercise 90 minutes a week, 12 stone 7", {"exercise": 1.5, "weight_kg": 79.4}),
        ("a member for 20 years and now 54", {"age": 54}),
        ("born in 1990", {"age": date.today().year - 1990}),
        ("joined 2019, 7 visits", {"joined": 2019, "visits": "5-9"}),
        ("a widow, b. 1990, called at 10:30", {"sex": "female", "age": date.today().year - 1990}),
        ("mna, exercise 7 hous, $1,000 every two weeks", {"sex": "male", "exercise": 7, "income": 26000}),
        ("age:39 ann_inc:46k", {"age": 39, "income": 46000}),
        ("joined on 2021-07-03", {"joined": 2021.5}),
        ("ref 4471, 3 dogs, basic", {"plan": "basic"}),
        ("not on premium but basic, never issued with a locker", {"plan": "basic", "locker": "no"}),
        ("aged 40, miss renewal?", {"age": 40}),
    ],
)
def test_a_hurried_question_is_read_whole_and_with_no_doubt(reader, question, row):
    reading = read_chat(reader, [question])
    assert (reading.stated, [doubt.text for doubt in reading.doubts]) == (row, [])


def test_each_value_comes_with_the_words_as_they_were_written(reader):
    sources = reader.read("45yo, isn't MARIED, earns $2,000 a month, twenty-one hours a week").sources
    assert sources == {
        "age": "45yo",
        "income": "$2,000 a month",
        "exercise": "twenty-one hours a week",
        "marital": "isn't MARIED",
    }


@pytest.mark.parametrize(
    ("question", "cause", "withheld"),
    [
        ("aged 40, basic, 7", '"7" was not used', False),
        ("income 30k, income 50k", "could be income", False),
        ("income 30,000 euros", "cannot be converted", False),
        ("exercises 2 hours a day", "cannot be converted", False),
        ("2 children a year", "does not say that children is in", False),
        ("exercises 2 days a week", "cannot be converted", False),
        ("aged 40-45", "no exact value", False),
        ("weight over 90", "no exact value", False),
        ("aged 140", "outside what age can be", False),
        ("aged 40, no longer married", "does not say what marital is", False),
        ("aged 40, not on premium", "does not say what plan is", False),
        ("aged 40, maybe premium", "is not certain", False),
        ("aged 40, thinking about premium", "is not certain", False),
        ("He is 40, basic. Will he get divorced?", "may ask for something else", False),
        ("income 30k, income 50k. Which is it?", "could be income", False),
        ("Is the model accurate for a married woman of 45?", "about the model", False),
        ("aged 40, zumba, basic", '"zumba" was not understood', False),
        ("Her husband is 55 and divorced. She is 28. Will she renew?", "about someone else", False),
        ("She is 30, basic. Will she default on a loan?", "may ask for something else", False),
        ("what if she is 60?", "a case that was not given", False),
        ("Will they renew?", "No feature has a value", False),
        ("Who renews, a married man or a divorced woman?", "several cases", True),
        ("How accurate is the model for women?", "about the model", True),
    ],
)
def test_an_unsure_reading_says_why(reader, question, cause, withheld):
    doubts = read_chat(reader, [question]).doubts
    assert cause in " ".join(doubt.text for doubt in doubts)
    assert any(doubt.withholds for doubt in doubts) == withheld


@pytest.mark.parametrize(
    ("question", "row", "cause"),
    [
        ("I'm asking about a driver aged 40", {"driver_age": 40}, ""),
        ("40F, salt 30 mg", {"driver_age": 40, "sex": "F", "salt": 30}, ""),
        ("salt 0.2 g", {"salt": 0.2}, "does not say that salt is in grams"),
        ("load 80 kg", {"load": 80}, "does not say that load is in kilograms"),
        ("floor 750 square feet", {"floor": 69.7}, ""),
        ("aged 40, BP 135", {"driver_age": 40}, "was not used"),
        ("aged 40, pol 2", {"driver_age": 40}, "was not used"),
    ],
)
def test_look_alikes_are_not_values_and_a_range_may_settle_a_unit(reader_of, question, row, cause):
    reading = read_chat(reader_of(CLAIMS), [question])
    doubts = " ".join(doubt.text for doubt in reading.doubts)
    assert (reading.stated, cause in doubts, bool(doubts)) == (row, True, bool(cause))


def test_an_age_with_a_letter_is_no_temperature(reader_of):
    reader = reader_of(GYM.replace("  sex: {type: category, values: [female, male]}\n", ""))
    assert reader.read("24F, basic").stated == {"age": 24, "plan": "basic"}


def test_a_long_run_of_numbers_takes_linear_work(reader, monkeypatch):
    calls, is_foreign = [], Evidence.is_foreign
    monkeypatch.setattr(Evidence, "is_foreign", lambda *given: calls.append(1) or is_foreign(*given))
    work = []
    for count in (40, 160):
        calls.clear()
        reader.read("5 minutes " * count)
        work.append(len(calls))
    assert 0 < work[1] < 5 * work[0]


def test_another_persons_values_are_left_out(reader):
    reading = reader.read("Her husband is 55 and divorced. She is 28. Will she renew?")
    assert reading.stated == {"age": 28, "sex": "female"}


@pytest.mark.parametrize(
    ("turns", "changes"),
    [
        (["what if she exercises 10 hours a week?"], {"exercise": 10}),
        (["same but male", "and with a locker"], {"sex": "male", "locker": "yes"}),
        (["what if she is not married?"], {"marital": "never married"}),
    ],
)
def test_a_follow_up_changes_only_what_it_states(reader, turns, changes):
    reading = read_chat(reader, [CASE, *turns])
    assert (reading.stated, reading.doubts) == (reader.read(CASE).stated | changes, ())


def test_a_new_case_takes_nothing_from_the_last_and_a_relative_change_is_doubted(reader):
    assert read_chat(reader, [CASE, "A man, 60, basic. Will he renew?"]).stated == {
        "age": 60,
        "sex": "male",
        "plan": "basic",
    }
    assert "may mean a change" in read_chat(reader, [CASE, "and with 2 more children?"]).doubts[-1].text


def test_a_doubt_stands_until_it_is_settled(reader):
    unsure = "income 30k, income 50k, basic. Renew?"
    assert read_chat(reader, [unsure, "what if premium?"]).doubts
    assert not read_chat(reader, [unsure, "go ahead"]).doubts
    settled = read_chat(reader, [unsure, "50k"])
    assert (settled.stated, settled.doubts) == ({"income": 50000, "plan": "basic"}, ())


def test_only_a_confirmation_confirms_and_it_changes_no_value(reader):
    unsure = "aged 40, maybe a locker. Renew?"
    for reply in ("no", "not correct", "that's not right", "trainer yes"):
        assert "is not certain" in " ".join(doubt.text for doubt in read_chat(reader, [unsure, reply]).doubts)
    for reply in ("yes", "that's right", "ok, go ahead"):
        confirmed = read_chat(reader, [unsure, reply])
        assert (confirmed.stated, confirmed.doubts) == ({"age": 40, "locker": "yes"}, ())
    assert read_chat(reader, [unsure, "no"]).stated["locker"] == "yes"


def test_a_chat_that_lost_its_start_says_so_until_a_new_case(reader):
    (doubt,) = read_chat(reader, ["and male", "and premium"], is_cut=True).doubts
    assert "too long" in doubt.text
    assert not read_chat(reader, ["and male", CASE], is_cut=True).doubts


def test_a_question_in_other_words_is_marked(reader):
    asks = ("Will she renew?", "Will she not renew?", "Will she default?")
    assert [reader.read(f"A woman of 45. {ask}").is_reworded for ask in asks] == [False, True, True]


def test_a_required_feature_withholds_until_it_is_given(reader_of):
    reader = reader_of(GYM.replace("[30, 250]", "[30, 250], required: true"))
    for turns in ([CASE], [CASE, "go ahead"]):
        (doubt,) = read_chat(reader, turns).doubts
        assert (doubt.text, doubt.withholds) == ("weight_kg is required, and was not given.", True)
    answered = read_chat(reader, [CASE, "72"])
    assert (answered.stated, answered.doubts) == (reader.read(CASE).stated | {"weight_kg": 72}, ())


def test_any_jumble_of_words_gives_values_that_the_schema_allows(reader):
    parts = JUMBLE.split()
    rng = Random(0)
    for _ in range(150):
        turns = [rng.choice(["", " ", " "]).join(rng.choices(parts, k=rng.randrange(9))) for _ in range(2)]
        for name, value in read_chat(reader, turns).stated.items():
            feature = reader.schema.features[name]
            assert value in feature.values if feature.values else isinstance(value, float), turns
