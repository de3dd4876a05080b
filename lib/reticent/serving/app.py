"""OpenAI's routes, and a service's own. A request is verified and counted before its body is read."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from reticent import errors
from reticent.errors import ReticentError
from reticent.identity import Caller, Role
from reticent.inference.decoding import Piece
from reticent.monitoring.calls import CallLog
from reticent.monitoring.logs import log_fault
from reticent.rpc.status import REFUSALS, status_of
from reticent.rpc.transport import MAX_MESSAGE_BYTES
from reticent.serving.access import AccessControl
from reticent.serving.backend import Backend, Completion, CompletionQuery, answer_in_pieces
from reticent.serving.metrics import REQUESTS
from reticent.serving.openai_requests import ChatRequest, CompletionRequest, Json, OpenAiRequest
from reticent.serving.openai_responses import ResponseBuilder, error_document, sse_event
from reticent.serving.operations import DESCRIPTION_PATH, Operation, describe

log = logging.getLogger(__name__)

BODY_SECONDS = 30.0

# From the thread that answers: pieces of text, and then each prompt's whole answer or an error.
_Event = Piece | list[Completion] | ReticentError
# The stack holds the caller's slot in the quota, and frees it on closing.
_Handler = Callable[[Request, Caller, ExitStack], Awaitable[Response]]


@dataclass(frozen=True)
class _Route:
    method: str
    path: str
    handler: _Handler
    roles: tuple[Role, ...] = ()  # none: those that ask
    changes: bool = False  # then the handler writes the action log


def make_app(
    access: AccessControl,
    backend: Backend,
    workers: Executor,
    calls: CallLog,
    operations: Sequence[Operation] = (),
) -> Starlette:
    endpoint = _Endpoint(access, backend, workers, calls)
    routes = [
        _Route("GET", "/v1/models", endpoint.models),
        _Route("GET", "/v1/models/{name:path}", endpoint.models),
        _Route("POST", "/v1/completions", partial(endpoint.complete, CompletionRequest)),
        _Route("POST", "/v1/chat/completions", partial(endpoint.complete, ChatRequest)),
        *(
            _Route(one.method, one.path, partial(endpoint.operate, one), one.roles, one.changes)
            for one in operations
        ),
    ]
    if operations:
        description = describe(f"Reticent {access.credential.principal.role}", operations)
        routes.append(_Route("GET", DESCRIPTION_PATH, partial(_constant, description)))
    for route in routes:
        REQUESTS.labels(route.path, 200)
    offered = ", ".join(f"{route.method} {route.path}" for route in routes if "{" not in route.path)
    unknown = errors.NotFoundError(f"offered here: {offered}")
    return Starlette(
        routes=[Route(one.path, partial(endpoint.guarded, one), methods=[one.method]) for one in routes],
        exception_handlers={HTTPException: lambda *_: _refuse(unknown)},
    )


async def _constant(document: Json, http: Request, caller: Caller, quota_slot: ExitStack) -> Response:
    return JSONResponse(document)


class _Endpoint:
    def __init__(self, access: AccessControl, backend: Backend, workers: Executor, calls: CallLog) -> None:
        self._access, self._backend, self._workers, self._calls = access, backend, workers, calls
        self._watchers: set[asyncio.Task[None]] = set()  # the loop alone would not keep a task alive

    async def guarded(self, route: _Route, http: Request) -> Response:
        try:
            caller = await run_in_threadpool(self._identify, route.path, http, route.roles)
            self._access.ready()
            with ExitStack() as quota_slot:
                if self._access.is_metered(caller):
                    quota_slot.enter_context(self._access.quota.admitted(caller.name))
                if not route.changes:
                    await run_in_threadpool(self._calls.read, caller, route.path)
                response = await route.handler(http, caller, quota_slot)
        except Exception as error:
            response = _refuse(as_reticent_error(error))
            log.warning("refused %s with status %d", route.path, response.status_code)
        REQUESTS.labels(route.path, response.status_code).inc()
        return response

    def _identify(self, route: str, http: Request, roles: tuple[Role, ...] = ()) -> Caller:
        credentials = http.state.certificate, http.headers.get("authorization", "")
        try:
            return self._access.identify(*credentials, roles)
        except errors.PolicyError:
            self._calls.refused(self._access.claimed_name(*credentials), route)
            raise

    async def operate(
        self, operation: Operation, http: Request, caller: Caller, quota_slot: ExitStack
    ) -> Response:
        body = b""
        if operation.request:
            # A page of another site can have a browser post a form with the user's certificate, but not JSON.
            if http.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise errors.InputError("send the body as JSON, with `Content-Type: application/json`")
            limit = MAX_MESSAGE_BYTES if operation.large else None
            body = await read_body(http, partial(self._access.check_message, limit=limit))

        def work() -> str:
            with self._calls.change(caller, operation.path) if operation.changes else nullcontext():
                request = operation.request.parse(body) if operation.request else None
                return operation.run(caller, request).model_dump_json()

        answer = await asyncio.wrap_future(self._workers.submit(work))
        return Response(answer, 200, {"Cache-Control": "no-store"}, "application/json")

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
        cancelled = threading.Event()
        queries = request.queries(self._access.limits.output_tokens, cancelled)
        self._access.check_texts(len(queries))
        for query in queries:
            self._access.check_prompt(*[turn["content"] for turn in query.messages] or [query.text])
            self._access.check_output(query.max_tokens)
        events = self._start(caller, request, queries, quota_slot.pop_all())
        self._watchers.add(watcher := asyncio.create_task(_set_on_hang_up(http, cancelled)))
        watcher.add_done_callback(self._watchers.discard)
        first = await events.get()
        if isinstance(first, ReticentError):
            raise first
        if request.stream:
            check = partial(self._identify, http.scope["path"], http)
            chunks = _chunks(ResponseBuilder(request), first, events, check)
            return StreamingResponse(chunks, 200, {"Cache-Control": "no-store"}, "text/event-stream")
        assert isinstance(first, list)
        return JSONResponse(ResponseBuilder(request).complete(first))

    def _start(
        self, caller: Caller, request: OpenAiRequest, queries: list[CompletionQuery], quota_slot: ExitStack
    ) -> asyncio.Queue[_Event]:
        """The queue has no bound but `max_tokens`, so a caller that reads slowly never holds the model."""
        events: asyncio.Queue[_Event] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def post(one: _Event) -> None:
            if request.stream or not isinstance(one, Piece):
                with suppress(RuntimeError):  # the server has stopped
                    loop.call_soon_threadsafe(events.put_nowait, one)

        def work() -> None:
            last: _Event
            try:
                with quota_slot:
                    last = [
                        Completion("", finished=False)
                        if query.cancelled.is_set()
                        else answer_in_pieces(self._backend, caller, query, post)
                        for query in queries
                    ]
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


async def _set_on_hang_up(http: Request, cancelled: threading.Event) -> None:
    """The server also reports a hang-up once the response is complete."""
    try:
        while (await http.receive())["type"] != "http.disconnect":
            pass
    finally:
        cancelled.set()


async def _chunks(
    reply: ResponseBuilder, one: _Event, events: asyncio.Queue[_Event], check: Callable[[], Caller]
) -> AsyncIterator[str]:
    while isinstance(one, Piece):
        yield reply.chunk(one)
        one = await events.get()
        try:
            await run_in_threadpool(check)  # a revocation ends a stream too
        except Exception as error:
            one = as_reticent_error(error)
    yield reply.last_chunks(*one) if isinstance(one, list) else sse_event(error_document(one))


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
