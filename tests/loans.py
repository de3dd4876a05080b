"""Two made-up tables, and a tiny encoder that knows their words apart and nothing more."""

import csv
import re
import string
from random import Random

from reticent.settings.job import Job
from reticent.settings.loader import parse_settings
from reticent.settings.policy import Dataset, SitePolicy
from reticent.settings.schema import Schema
from reticent.site.local_training import train_local

LOANS = """
name: loans
description: whether a borrower repaid
features:
  Income: {type: number, range: [0, 5000]}
  Children: {type: number, range: [0, 9]}
  Region: {type: category, values: [north, south]}
label: {name: Repaid, values: [no, yes]}
"""
PLANTS = """
name: plants
features:
  Rainfall: {type: number, range: [0, 100]}
  Shade: {type: category, values: [yes, no]}
label: {name: Bloom, values: [early, earlier, late]}
"""


def schema_of(text):
    return parse_settings(text, Schema, origin="schema")


def write_loans(path, count=500, *, reverse=False):
    """Those who earn over 2,500 repay."""
    rng = Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Customer name", "Income", "Children", "Region", "Repaid"])
        for number in range(count):
            income = rng.randrange(5000)
            repaid = "yes" if (income > 2500) != reverse else "no"
            writer.writerow(
                [f"Zqxnote {number}", income, rng.randrange(5), rng.choice(["north", "south"]), repaid]
            )
    return path


def train_loans(out, schema=LOANS, *, reverse=False, privacy=None, policy=None):
    table = write_loans(out.with_suffix(".csv"), reverse=reverse)
    job = Job.model_validate({"task": "table", "schema": schema_of(schema), "rounds": 1, "privacy": privacy})
    train_local(job, policy or SitePolicy(), Dataset(path=table), out, out.with_suffix(".state"))
    return out


def make_tiny_encoder(folder, text=LOANS + PLANTS):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    fillers = ["".join(Random(seed).choices(string.ascii_lowercase, k=6)) for seed in range(60)]
    words = sorted({*re.findall("[a-z]+", text.lower()), *fillers})
    vocabulary = {word: place for place, word in enumerate(["[UNK]", *words])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    sizes = {"hidden_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = BertModel(BertConfig(vocab_size=len(vocabulary), **sizes))
        torch.nn.init.normal_(model.embeddings.word_embeddings.weight)
    model.save_pretrained(folder)
    return folder
