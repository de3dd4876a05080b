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
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Http
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from reticent import errors
from reticent.errors import ReticentError
from reticent.identity import Caller
from reticent.monitoring.calls import CallLog
from reticent.monitoring.logs import log_fault
from reticent.rpc.status import REFUSALS, status_of
from reticent.serving.access import Access
from reticent.serving.backend import Backend, Completion, CompletionQuery
from reticent.serving.openai_format import (
    ChatRequest,
    CompletionRequest,
    Reply,
    Request,
    error_document,
    event,
)
from reticent.serving.stopping import answer_until

log = logging.getLogger(__name__)
REQUESTS = Counter("reticent_https_requests", "HTTPS requests answered", ["route", "status"])

BODY_SECONDS = 30.0

# From the thread that answers: pieces of text, and then the whole answer or an error.
_Event = str | Completion | ReticentError
# Its stack holds the caller's place in the quota.
_Handler = Callable[[Http, Caller, ExitStack], Awaitable[Response]]


def make_app(access: Access, backend: Backend, workers: Executor, calls: CallLog) -> Starlette:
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
    def __init__(self, access: Access, backend: Backend, workers: Executor, calls: CallLog) -> None:
        self._access, self._backend, self._workers, self._calls = access, backend, workers, calls

    async def guarded(self, route: str, handler: _Handler, http: Http) -> Response:
        try:
            caller = await run_in_threadpool(self._identify, route, http)
            self._access.ready()
            with ExitStack() as place:
                place.enter_context(self._access.quota.admitted(caller.name))
                await run_in_threadpool(self._calls.read, caller, route)
                response = await handler(http, caller, place)
        except Exception as error:
            response = _refuse(_explained(error))
            log.warning("refused %s with status %d", route, response.status_code)
        REQUESTS.labels(route, response.status_code).inc()
        return response

    def _identify(self, route: str, http: Http) -> Caller:
        shown = http.state.certificate, http.headers.get("authorization", "")
        try:
            return self._access.identify(*shown)
        except errors.PolicyError:
            self._calls.refused(self._access.claimed(*shown), route)
            raise

    async def models(self, http: Http, caller: Caller, place: ExitStack) -> Response:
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

    async def complete(self, form: type[Request], http: Http, caller: Caller, place: ExitStack) -> Response:
        request = form.parse(await self._body(http))
        question = request.question(self._access.limits.output_tokens)
        self._access.check_prompt(*[turn["content"] for turn in question.messages] or [question.text])
        self._access.check_output(question.max_tokens)
        events = self._start(caller, request, question, place.pop_all())
        first = await events.get()
        if isinstance(first, ReticentError):
            raise first
        if request.stream:
            check = partial(self._identify, http.scope["path"], http)
            chunks = _chunks(Reply(request), question, first, events, check)
            return StreamingResponse(chunks, 200, {"Cache-Control": "no-store"}, "text/event-stream")
        assert isinstance(first, Completion)
        return JSONResponse(Reply(request).whole(first))

    async def _body(self, http: Http) -> bytes:
        self._access.check_message(int(http.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for piece in http.stream():
                    body += piece
                    self._access.check_message(len(body))
        except (TimeoutError, ClientDisconnect):
            raise errors.InputError(
                f"the request's body did not come within {BODY_SECONDS:.0f} seconds"
            ) from None
        return bytes(body)

    def _start(
        self, caller: Caller, request: Request, question: CompletionQuery, place: ExitStack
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
                with place:
                    last = answer_until(request.stop, self._backend, caller, question, post)
            except Exception as error:
                last = _explained(error)
            post(last)

        self._workers.submit(work)
        return events


async def _chunks(
    reply: Reply,
    question: CompletionQuery,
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
                one = _explained(error)
        yield reply.ending(one) if isinstance(one, Completion) else event(error_document(one))
    finally:
        question.enough.set()


def _explained(error: Exception) -> ReticentError:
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
