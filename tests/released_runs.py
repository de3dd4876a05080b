"""A real model with signed verdicts, and `model serve` over it."""

import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from members import Members
from reticent.identity import Principal, Role
from reticent.identity.keys import ApiKeys
from reticent.identity.pem import PEM
from reticent.identity.statements import FINDINGS, sign
from reticent.inference.remote import RemoteInference
from reticent.release.evidence import Evidence, model_digest
from reticent.rpc.client import RpcClient
from reticent.serving.model_backend import ModelBackend
from reticent.serving.model_server import serving_releases
from reticent.serving.registry import ModelRegistry
from reticent.settings.job import Job
from reticent.settings.service import ModelServing
from reticent.simulation.ports import free_addresses
from reticent.site.trainers import open_trainer
from reticent.v1.inference_pb2_grpc import InferenceServiceStub
from reticent.v1.statement_pb2 import Candidate, Statement, Verdict
from serving_clients import openai_client


def save_tuned(folder, draw=0, **job):
    trainer = open_trainer(Job(**job))
    trainer.load(np.random.default_rng(draw).normal(0, 0.1, trainer.weights().size))
    trainer.save(folder)
    return trainer.identity


class Run:
    """A run's folder, with verdicts of the contributors a, b and c on a real model."""

    def __init__(self, folder, model, base, job="job"):
        self.job = job
        self.members, self.folder = Members(folder, ["a", "b", "c"]), folder / "run"
        self.pki, self.model = self.members.pki("a"), shutil.copytree(model, self.folder / "model")
        self.candidate = Candidate(
            model_digest=model_digest(self.model),
            base_model=base.name,
            base_digest=base.weights_digest,
            tokenizer_digest=base.tokenizer_digest,
            contributors=["a", "b", "c"],
        )
        self.write()

    def verdict(self, name, finding="pass", waived=False, **changes):
        candidate = Candidate(**changes)
        for field, value in self.candidate.ListFields():
            if field.name not in changes:
                candidate.MergeFrom(Candidate(**{field.name: value}))
        verdict = Verdict(candidate=candidate, finding=FINDINGS[finding], waived=waived)
        said = Statement(job=self.job, verdict=verdict)
        return sign(self.members.credential(name, Role.AUDITOR), said).SerializeToString()

    def write(self, later=(), **others):
        verdicts = [one for name in "abc" if (one := others.get(name, self.verdict(name)))]
        roots = {name: one.root.public_bytes(PEM).decode() for name, one in self.members.authorities.items()}
        Evidence(job=self.job, verdicts=verdicts, roots=roots, later=later).write(
            self.folder / "verdicts.json"
        )

    def readers(self, **settings):
        settings = ModelServing(**settings)
        trust = self.members.credential("a").trust
        return ModelBackend(ModelRegistry(lambda: [self.folder], trust, settings), settings.readers)

    @contextmanager
    def served(self, **settings):
        """The model is called `job`."""
        (listen, https), key = free_addresses(2), ApiKeys(self.pki).issue(Role.READER)[0]
        reader, settings = self.members.credential("a", Role.READER), ModelServing(https=https, **settings)
        rpc = RpcClient(listen, Principal("a", Role.SILO), reader, InferenceServiceStub)
        with (
            serving_releases(self.folder, reader.trust, self.pki, self.pki, settings, listen, None),
            openai_client(https, self.pki, key=key) as client,
        ):
            grpc = RemoteInference(rpc, "job")
            yield SimpleNamespace(client=client, grpc=grpc, rpc=rpc, https=https, key=key, pki=self.pki)
