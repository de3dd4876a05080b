"""The aggregator's gRPC service and its main loop."""

import logging
import threading
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import cast

import grpc

from reticent.errors import UnavailableError
from reticent.federation.chunks import Chunk
from reticent.identity import Caller, Credential, Role
from reticent.monitoring.calls import add_call_details
from reticent.rpc.guard import MethodRule, principal_of
from reticent.rpc.quota import Quota
from reticent.rpc.server import serving
from reticent.rpc.transport import frame
from reticent.settings.service import AggregatorConfig
from reticent.storage.state_folder import exclusive_lock
from reticent.v1 import aggregator_pb2 as wire
from reticent.v1.aggregator_pb2_grpc import AggregatorServiceServicer, add_AggregatorServiceServicer_to_server
from reticent_aggregator.coordinator import Coordinator
from reticent_aggregator.store import JobStore
from reticent_aggregator.withdrawals import WithdrawalStore

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
_ANALYST_CALLS_AT_ONCE = 16

_CALLERS = {
    Role.ANALYST: ("SubmitJob", "ListJobs", "GetJob", "CancelJob"),
    Role.SILO: ("Poll", "Post", "PutChunk", "GetChunk", "PostWithdrawal"),
}
# What else silos do is logged as it changes a job; see `JobStore.log_changes`.
_CHANGES = ("SubmitJob", "CancelJob", "PostWithdrawal")
RULES = {
    f"reticent.v1.AggregatorService/{method}": MethodRule(
        (role,), changes=method in _CHANGES, unlogged=(role,)
    )
    for role, methods in _CALLERS.items()
    for method in methods
}
_TOLD = (Role.SILO, Role.EXPERT)
RULES["reticent.v1.AggregatorService/ListWithdrawals"] = MethodRule(_TOLD, unlogged=_TOLD)


def _metered_rules(per_minute: int) -> dict[str, MethodRule]:
    """Analysts are counted by institution, since a member can issue itself any number of certificates."""
    quota = Quota(per_minute, _ANALYST_CALLS_AT_ONCE)

    def meter(caller: Caller, request: object) -> AbstractContextManager[None]:
        return quota.admitted(caller.institution)

    return {
        method: replace(rule, meter=meter) if Role.ANALYST in rule.roles else rule
        for method, rule in RULES.items()
    }


CONFIG = AggregatorConfig


class AggregatorServicer(AggregatorServiceServicer):
    """Translates each call into one of the coordinator's operations."""

    def __init__(self, coordinator: Coordinator, withdrawals: WithdrawalStore) -> None:
        self._coordinator, self._withdrawals = coordinator, withdrawals

    def SubmitJob(
        self, request: wire.SubmitJobRequest, context: grpc.ServicerContext
    ) -> wire.SubmitJobResponse:
        signed = request.submission if request.HasField("submission") else None
        status = self._coordinator.submit(principal_of(context).institution, request.id, request.spec, signed)
        add_call_details(job=status.id, invited=",".join(status.invited))
        return wire.SubmitJobResponse(status=status)

    def ListJobs(self, request: wire.ListJobsRequest, context: grpc.ServicerContext) -> wire.ListJobsResponse:
        return wire.ListJobsResponse(jobs=self._coordinator.jobs(principal_of(context).institution))

    def GetJob(self, request: wire.GetJobRequest, context: grpc.ServicerContext) -> wire.GetJobResponse:
        return wire.GetJobResponse(
            status=self._coordinator.status(principal_of(context).institution, request.id)
        )

    def CancelJob(
        self, request: wire.CancelJobRequest, context: grpc.ServicerContext
    ) -> wire.CancelJobResponse:
        status = self._coordinator.cancel(principal_of(context).institution, request.id)
        add_call_details(job=status.id)
        return wire.CancelJobResponse(status=status)

    def Poll(self, request: wire.PollRequest, context: grpc.ServicerContext) -> wire.PollResponse:
        return self._coordinator.poll(principal_of(context).institution, request, POLL_SECONDS)

    def Post(self, request: wire.PostRequest, context: grpc.ServicerContext) -> wire.PostResponse:
        self._coordinator.post(principal_of(context).institution, request.statement)
        return wire.PostResponse()

    def PutChunk(self, request: wire.PutChunkRequest, context: grpc.ServicerContext) -> wire.PutChunkResponse:
        self._coordinator.put_chunk(
            principal_of(context).institution, Chunk(request.header, list(request.parts))
        )
        return wire.PutChunkResponse()

    def GetChunk(self, request: wire.GetChunkRequest, context: grpc.ServicerContext) -> wire.GetChunkResponse:
        data = self._coordinator.get_chunk(principal_of(context).institution, request)
        return cast(wire.GetChunkResponse, frame((wire.GetChunkResponse.DATA_FIELD_NUMBER, data)))

    def PostWithdrawal(
        self, request: wire.PostWithdrawalRequest, context: grpc.ServicerContext
    ) -> wire.PostWithdrawalResponse:
        add_call_details(job=self._withdrawals.post(principal_of(context).institution, request.statement))
        return wire.PostWithdrawalResponse()

    def ListWithdrawals(
        self, request: wire.ListWithdrawalsRequest, context: grpc.ServicerContext
    ) -> wire.ListWithdrawalsResponse:
        return self._withdrawals.page(principal_of(context).institution, request)


def run(config: AggregatorConfig, stop: threading.Event) -> None:
    credential = Credential(config.pki, Role.AGGREGATOR)
    with exclusive_lock(config.state):
        coordinator = Coordinator(credential, JobStore(config.state), config.max_values, time.monotonic)
        servicer = AggregatorServicer(coordinator, WithdrawalStore(config.state, credential))
        register = partial(add_AggregatorServiceServicer_to_server, servicer)
        _tick(coordinator)
        with serving(config, credential, _metered_rules(config.analyst_requests_per_minute), register):
            while not stop.wait(POLL_SECONDS):
                _tick(coordinator)


def _tick(coordinator: Coordinator) -> None:
    try:
        coordinator.tick()
    except UnavailableError as error:
        log.warning("%s", error)
