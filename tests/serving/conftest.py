import threading
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

from members import Members
from reticent.errors import NotFoundError
from reticent.identity import Principal, Role
from reticent.identity.keys import ApiKeys
from reticent.inference import Piece, Scores
from reticent.inference.remote import METHODS, RemoteInference
from reticent.rpc.client import RpcClient
from reticent.rpc.server import serving
from reticent.serving import AccessControl, Completion, LimitedInferenceServicer, Usage, serving_https
from reticent.settings.service import ServiceConfig, Serving
from reticent.simulation.ports import free_addresses
from reticent.v1.inference_pb2_grpc import InferenceServiceStub, add_InferenceServiceServicer_to_server
from serving_clients import openai_client


class Echo:
    """A backend that says the question back a word at a time, with who asked it."""

    def __init__(self):
        self.asked, self.waiting = [], threading.Event()

    def models(self, caller):
        return ["echo", "owner/name"]

    def answer(self, caller, question, emit):
        if question.model != "echo":
            raise NotFoundError("no such model")
        self.asked.append(question)
        words = [f"{word} " for word in question.text.split()]
        for word in words[: question.max_tokens]:
            if word == "crash ":
                raise KeyError(question.text)
            if not question.decoding.stop:
                emit(Piece(word))
            if word == "wait ":
                self.waiting.set()
                assert question.cancelled.wait(60)
        said = words[: question.max_tokens]
        extra = {"role": caller.role, "groups": sorted(caller.groups)}
        return Completion("".join(said), said == words, Usage(len(words), len(said)), extra)


class Groups:
    """An `Inference` that names its caller's groups."""

    def __init__(self, caller, name):
        self._groups = ",".join(sorted(caller.groups))

    def generate(self, prompts, max_new_tokens, **_):
        return [self._groups for _ in prompts]

    def score(self, queries, **_):
        none = np.empty(0, np.float32)
        return [[Scores(none, none > 0, none, none) for _ in query.continuations] for query in queries]


class Site:
    """The institution `a`, with a service that answers over gRPC and HTTPS."""

    def __init__(self, members, stack):
        self.members, self.pki, self.authority = members, members.pki("a"), members.authorities["a"]
        self.keys, self.backend, self._stack = ApiKeys(self.pki), Echo(), stack
        self.listen, self.https = free_addresses(2)

    def serve(self, **settings):
        credential = self.members.credential("a")
        access = AccessControl(Serving(https=self.https, **settings), credential)
        rules = dict.fromkeys(METHODS, access.rule(Role.READER, Role.AUDITOR, any_member=True))
        register = partial(add_InferenceServiceServicer_to_server, LimitedInferenceServicer(access, Groups))
        config = ServiceConfig(pki=self.pki, state=self.pki, listen=self.listen)
        calls = self._stack.enter_context(serving(config, credential, rules, register))
        self._stack.enter_context(serving_https(access, self.backend, calls))
        return self

    def client(self, **identity):
        identity = identity or {"key": self.keys.issue(Role.READER)[0]}
        return self._stack.enter_context(openai_client(self.https, self.pki, **identity))

    def inference(self, name="a", role=Role.READER):
        credential = self.members.credential(name, role)
        return RemoteInference(
            RpcClient(self.listen, Principal("a", Role.SILO), credential, InferenceServiceStub), ""
        )


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(Members(tmp_path, ["a", "b"]), stack)
