"""A refusal goes to the job's author, so it tells nothing of the rows."""

import pytest

from reticent.errors import PolicyError
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.site.plan import make_plan
from reticent.site.trainers import open_trainer
from tiny_models import make_tiny_model


def test_a_jobs_labels_cannot_ask_whether_a_value_occurs(tmp_path):
    model = make_tiny_model(tmp_path / "base", "roberta")
    job = Job(task="classification", model=str(model), labels=["rare", "unused"])
    trainer, policy = open_trainer(job), SitePolicy(audit={"holdout": 1e-9})

    def refusal(label):
        (path := tmp_path / f"{label}.csv").write_text(
            f"text,label\nfirst note,common\nsecond note,{label}\n"
        )
        dataset = Dataset(path=path, text="text", label="label", size=100)
        with pytest.raises(PolicyError) as caught:
            make_plan(job, trainer, policy, dataset, bytes(32), tmp_path / label)
        return str(caught.value)

    assert refusal("rare") == refusal("common")
