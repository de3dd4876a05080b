"""Gives a plan of format 1 each person's secrets, so that its model meets the same attacks as a new one."""

import logging
from collections.abc import Iterable

from reticent.audit.probes import Probes, TrainingSummary, with_people
from reticent.audit.samples import RecordProbe
from reticent.errors import InputError
from reticent.identifiers import identify
from reticent.normalization import fold
from reticent.records import Record, read_records
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy

log = logging.getLogger(__name__)

_FROM_DATA = (
    "this model's records are no longer kept, so people's secrets come from the data set as it is now"
)
_FROM_SAMPLE = (
    "this model's data set cannot be read, so people's secrets come from a sample of one record each, and "
    "those who have the most records may be missed"
)


def from_records(
    probes: Probes, job: Job, policy: SitePolicy, train: Iterable[Record], held_out: Iterable[Record]
) -> Probes:
    """The model saw the real identifiers, whatever the policy now says."""
    as_trained = policy.data.model_copy(update={"deidentify": False})
    members, others = (list(identify(side, job.task, as_trained)) for side in (train, held_out))
    trained = TrainingSummary(learning_rate=job.training.learning_rate)
    return with_people(probes.model_copy(update={"trained": trained}), members, others, policy.audit)


def from_dataset(probes: Probes, job: Job, policy: SitePolicy) -> Probes:
    """For a released model. Everyone who is not known to have been held out is taken for a member."""
    if not job.spec.writes_prose:
        return probes
    records: list[Record] = []
    try:
        if dataset := policy.datasets.get(job.dataset):
            records = list(read_records(dataset, job, lenient=True))
    except InputError as error:
        log.warning("%s", error)
    present, unseen = {fold(one.subject) for one in records}, {probe.subject for probe in probes.held_out}

    def side(sample: Iterable[RecordProbe], held_out: bool) -> list[Record]:
        gone = (
            Record(one.id, one.subject, one.text, one.prompt) for one in sample if one.subject not in present
        )
        return [*(one for one in records if (fold(one.subject) in unseen) == held_out), *gone]

    probes = probes.model_copy(update={"warnings": (_FROM_DATA if records else _FROM_SAMPLE,)})
    return from_records(probes, job, policy, side(probes.members, False), side(probes.held_out, True))
