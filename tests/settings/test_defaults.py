"""The defaults that depend on a job's other settings, and that a stored job must not gain."""

import pytest

from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.site.plan import at_this_site

PLAIN = {"task": "text", "model": "m"}


@pytest.mark.parametrize(("records", "rate"), [(1, 1e-4), (600, 1e-4), (1500, 2.5e-4), (10**6, 5e-4)])
def test_a_job_that_names_no_rate_trains_gently_on_few_records(records, rate):
    assert Job(**PLAIN).training.rate_for(records) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("written", "rate"),
    [
        ({"training": {"learning_rate": 5e-4}}, 5e-4),
        ({"privacy": {"epsilon": 6}}, 3e-3),
        ({"defences": {"regularized": True}}, 2e-5),
        ({"task": "classification", "labels": ["a", "b"]}, 5e-4),
    ],
)
def test_any_other_job_has_its_full_rate(written, rate):
    assert Job(**PLAIN | written).training.rate_for(10) == rate


def test_a_site_whose_update_is_one_of_three_counts_its_records_three_times():
    assert at_this_site(Job(**PLAIN), SitePolicy(), 3).training.rate_for(500) == pytest.approx(2.5e-4)


def test_a_sites_own_rate_is_never_scaled():
    job = at_this_site(Job(**PLAIN), SitePolicy(training={"learning_rate": 1e-3}))
    assert job.training.rate_for(10) == 1e-3


def test_a_stored_job_keeps_its_rules_whether_or_not_it_had_the_keys():
    stored = Job(**PLAIN).model_dump(by_alias=True)
    assert Job(**stored).fall_back and Job(**stored).training.full_rate_records
    del stored["fall_back"], stored["training"]["full_rate_records"]
    assert not Job(**stored).fall_back and not Job(**stored).training.full_rate_records


@pytest.mark.parametrize("written", [{"fall_back": True}, {"training": {"full_rate_records": 9}}])
def test_what_looks_at_the_records_is_refused_under_differential_privacy(written):
    with pytest.raises(ValueError, match="`privacy` cannot go with"):
        Job(**PLAIN, **written, privacy={"epsilon": 6})
