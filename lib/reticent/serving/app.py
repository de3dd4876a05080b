"""The OpenAI-compatible routes. A request is verified and counted before its body is read."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from functools import partial

from prometheus_client import Counter
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from reticent import errors
from reticent.errors import ReticentError
from reticent.identity import Caller
from reticent.monitoring.calls import CallLog
from reticent.monitoring.logs import log_fault
from reticent.rpc.status import REFUSALS, status_of
from reticent.serving.access import AccessControl
from reticent.serving.backend import Backend, Completion, CompletionQuery, answer_until
from reticent.serving.openai_format import (
    ChatRequest,
    CompletionRequest,
    OpenAiRequest,
    ResponseBuilder,
    error_document,
    sse_event,
)

log = logging.getLogger(__name__)
REQUESTS = Counter("reticent_https_requests", "HTTPS requests answered", ["route", "status"])

BODY_SECONDS = 30.0

# From the thread that answers: pieces of text, and then the whole answer or an error.
_Event = str | Completion | ReticentError
# The stack holds the caller's slot in the quota, and frees it on closing.
_Handler = Callable[[Request, Caller, ExitStack], Awaitable[Response]]


def make_app(access: AccessControl, backend: Backend, workers: Executor, calls: CallLog) -> Starlette:
    endpoint = _Endpoint(access, backend, workers, calls)
    handlers: dict[str, tuple[str, _Handler]] = {
        "/v1/models": ("GET", endpoint.models),
        "/v1/models/{name:path}": ("GET", endpoint.models),
        "/v1/completions": ("POST", partial(endpoint.complete, CompletionRequest)),
        "/v1/chat/completions": ("POST", partial(endpoint.complete, ChatRequest)),
    }
    routes = [
        Route(path, partial(endpoint.guarded, path, handler), methods=[method])
        for path, (method, handler) in handlers.items()
    ]
    for path in handlers:
        REQUESTS.labels(path, 200)
    unknown = errors.NotFoundError(
        "offered here: GET /v1/models, POST /v1/completions, POST /v1/chat/completions"
    )
    return Starlette(routes=routes, exception_handlers={HTTPException: lambda *_: _refuse(unknown)})


class _Endpoint:
    def __init__(self, access: AccessControl, backend: Backend, workers: Executor, calls: CallLog) -> None:
        self._access, self._backend, self._workers, self._calls = access, backend, workers, calls

    async def guarded(self, route: str, handler: _Handler, http: Request) -> Response:
        try:
            caller = await run_in_threadpool(self._identify, route, http)
            self._access.ready()
            with ExitStack() as quota_slot:
                quota_slot.enter_context(self._access.quota.admitted(caller.name))
                await run_in_threadpool(self._calls.read, caller, route)
                response = await handler(http, caller, quota_slot)
        except Exception as error:
            response = _refuse(as_reticent_error(error))
            log.warning("refused %s with status %d", route, response.status_code)
        REQUESTS.labels(route, response.status_code).inc()
        return response

    def _identify(self, route: str, http: Request) -> Caller:
        credentials = http.state.certificate, http.headers.get("authorization", "")
        try:
            return self._access.identify(*credentials)
        except errors.PolicyError:
            self._calls.refused(self._access.claimed_name(*credentials), route)
            raise

    async def models(self, http: Request, caller: Caller, quota_slot: ExitStack) -> Response:
        names = await asyncio.wrap_future(self._workers.submit(self._backend.models, caller))
        owner = self._access.credential.principal.institution
        cards = {name: {"id": name, "object": "model", "created": 0, "owned_by": owner} for name in names}
        if (name := http.path_params.get("name")) is None:
            return JSONResponse({"object": "list", "data": list(cards.values())})
        if name not in cards:
            raise errors.NotFoundError(
                "no model of this name is in service; GET /v1/models lists those that are"
            )
        return JSONResponse(cards[name])

    async def complete(
        self, request_type: type[OpenAiRequest], http: Request, caller: Caller, quota_slot: ExitStack
    ) -> Response:
        request = request_type.parse(await read_body(http, self._access.check_message))
        query = request.query(self._access.limits.output_tokens)
        self._access.check_prompt(*[turn["content"] for turn in query.messages] or [query.text])
        self._access.check_output(query.max_tokens)
        events = self._start(caller, request, query, quota_slot.pop_all())
        first = await events.get()
        if isinstance(first, ReticentError):
            raise first
        if request.stream:
            check = partial(self._identify, http.scope["path"], http)
            chunks = _chunks(ResponseBuilder(request), query, first, events, check)
            return StreamingResponse(chunks, 200, {"Cache-Control": "no-store"}, "text/event-stream")
        assert isinstance(first, Completion)
        return JSONResponse(ResponseBuilder(request).complete(first))

    def _start(
        self, caller: Caller, request: OpenAiRequest, query: CompletionQuery, quota_slot: ExitStack
    ) -> asyncio.Queue[_Event]:
        """The queue has no bound but `max_tokens`, so a caller that reads slowly never holds the model."""
        events: asyncio.Queue[_Event] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def post(one: _Event) -> None:
            if request.stream or not isinstance(one, str):
                with suppress(RuntimeError):  # the server has stopped
                    loop.call_soon_threadsafe(events.put_nowait, one)

        def work() -> None:
            last: _Event
            try:
                with quota_slot:
                    last = answer_until(request.stop, self._backend, caller, query, post)
            except Exception as error:
                last = as_reticent_error(error)
            post(last)

        self._workers.submit(work)
        return events


async def read_body(http: Request, check_size: Callable[[int], None]) -> bytes:
    check_size(int(http.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for piece in http.stream():
                body += piece
                check_size(len(body))
    except (TimeoutError, ClientDisconnect):
        raise errors.InputError(
            f"the request's body did not come within {BODY_SECONDS:.0f} seconds"
        ) from None
    return bytes(body)


async def _chunks(
    reply: ResponseBuilder,
    query: CompletionQuery,
    one: _Event,
    events: asyncio.Queue[_Event],
    check: Callable[[], Caller],
) -> AsyncIterator[str]:
    try:
        while isinstance(one, str):
            yield reply.chunk(one)
            one = await events.get()
            try:
                await run_in_threadpool(check)  # a revocation ends a stream too
            except Exception as error:
                one = as_reticent_error(error)
        yield reply.last_chunks(one) if isinstance(one, Completion) else sse_event(error_document(one))
    finally:
        query.cancelled.set()


def as_reticent_error(error: Exception) -> ReticentError:
    return error if isinstance(error, ReticentError) else errors.RunError(log_fault(log, error))


def _refuse(error: ReticentError) -> Response:
    status = status_of(error)
    REFUSALS.labels(status.reason).inc()
    response = JSONResponse(error_document(error), status.http)
    if isinstance(error, errors.RateError):
        response.headers["Retry-After"] = str(error.seconds)
    if isinstance(error, errors.AuthenticationError):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
