"""How long the training records are in tokens, and how many of them do not fit in a sequence."""

from collections.abc import Sequence

import numpy as np

from reticent.records import Record
from reticent.settings.job import Job
from reticent.site.forecast.result import TokenLengths
from reticent.tasks.prompts import read_texts
from reticent.training.sequences import Sequences
from reticent.training.trainer import Examples


def token_lengths(job: Job, examples: Examples, records: Sequence[Record]) -> TokenLengths | None:
    """None for a table."""
    if job.spec.is_tabular:
        return None
    lengths = examples.whole_lengths if isinstance(examples, Sequences) else _question_lengths(job, records)
    median, p95, most = np.percentile(lengths, (50, 95, 100), method="inverted_cdf").tolist()
    return TokenLengths(median=median, p95=p95, max=most)


def cut_records(examples: Examples, max_length: int) -> int:
    if isinstance(examples, Sequences):  # a chat can be both shortened and split, and counts once
        return int((examples.whole_lengths > max_length).sum())
    return examples.truncated_records


def _question_lengths(job: Job, records: Sequence[Record]) -> list[int]:
    """Each question with its first answer, and with no passage. The retrieval trainer keeps no tokens."""
    from reticent.models.loading import load_tokenizer, open_pretrained
    from reticent.models.tokenizer import Tokenizer

    with open_pretrained(job.model, job.revision) as (folder, _, config):
        tokenizer = Tokenizer(load_tokenizer(folder, config).backend_tokenizer, 0, None)
    return [
        sum(len(tokenizer.encode(read_texts(texts)[0])) for texts in (record.prompt, record.text))
        for record in records
    ]
