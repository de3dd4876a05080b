"""The console's routes. Every page needs an officer, and every change a form from one of these pages."""

import hmac
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from reticent.errors import AuthenticationError, InputError, NotFoundError, PolicyError, ReticentError
from reticent.identity import Caller, Credential, Role
from reticent.monitoring.calls import CallLog
from reticent.recovery.witness import Witness
from reticent.rpc.status import REFUSALS, status_of
from reticent.serving import AccessControl
from reticent.serving.app import as_reticent_error, read_body
from reticent.serving.https import serving_app
from reticent.v1.aggregator_pb2 import Activity
from reticent_silo.console import pages
from reticent_silo.console.pages import Visit, render
from reticent_silo.console.provider import CALLBACK, Provider
from reticent_silo.console.sessions import Sessions
from reticent_silo.officer import Officer
from reticent_silo.stores import SiloStores

log = logging.getLogger(__name__)

_STATIC = {"console.css": "text/css", "live.js": "text/javascript"}
_MAX_FORM_BYTES = 16 << 10
_SIGN_IN_SECONDS = 600
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

Form = dict[str, str]
_Handler = Callable[[Request, Form], Response]


class _Console:
    def __init__(
        self,
        stores: SiloStores,
        access: AccessControl,
        witness: Witness,
        calls: CallLog,
        activity: Callable[[], Activity | None],
    ) -> None:
        self._stores, self._access, self._calls = stores, access, calls
        self._witness, self._activity, self._sessions = witness, activity, Sessions()
        settings = stores.config.console
        oidc = settings.oidc if settings else None
        self._provider = Provider(oidc, access.issuer) if oidc and access.issuer else None
        # A browser sends a host's cookies to all of its ports, and one machine may have several sites.
        self._cookie, self._attempt = (f"__Host-reticent-{stores.name}{end}" for end in ("", ".sign-in"))

    def app(self) -> Starlette:
        handlers: list[tuple[str, str, _Handler]] = [
            *((method, path, partial(self._as_officer, path, page)) for method, path, page in pages.ROUTES),
            *(("GET", f"/static/{name}", partial(_static, name)) for name in _STATIC),
            ("GET", "/sign-in", lambda *_: self._sign_in_page()),
            ("POST", "/sign-in", self._sign_in),
            ("GET", "/sign-in/provider", self._to_provider),
            ("GET", CALLBACK, self._from_provider),
            ("POST", "/sign-out", self._sign_out),
        ]
        routes = [Route(path, partial(self._answer, one), methods=[method]) for method, path, one in handlers]
        unknown = NotFoundError("there is no such page")
        return Starlette(
            routes=routes, exception_handlers={HTTPException: lambda *_: _secured(self._refusal(unknown))}
        )

    async def _answer(self, handler: _Handler, http: Request) -> Response:
        try:
            form = await _form(http) if http.method == "POST" else {}
            response = await run_in_threadpool(handler, http, form)
        except Exception as error:
            response = self._refusal(as_reticent_error(error))
        return _secured(response)

    def _as_officer(
        self, route: str, page: Callable[[Visit], Response], http: Request, form: Form
    ) -> Response:
        cookie = http.cookies.get(self._cookie, "")
        remembered = self._sessions.credential(cookie, in_use="x-refresh" not in http.headers)
        authorization = f"Bearer {remembered}" if remembered else http.headers.get("authorization", "")
        if http.state.certificate is None and not authorization:
            return (
                RedirectResponse("/sign-in", 303)
                if http.method != "POST"
                else self._sign_in_page("Sign in first.", 401)
            )
        caller = self._identify(route, http.state.certificate, authorization)
        token = self._sessions.csrf_token(caller, cookie if remembered else "")
        if http.method == "POST" and not hmac.compare_digest(form.get("csrf", "").encode(), token.encode()):
            self._calls.refused(caller.name, route, caller)
            raise PolicyError("this form is out of date, or is not from this console; open the page again")
        officer = Officer(self._stores, caller)
        visit = Visit(officer, caller, self._witness, self._activity(), token, bool(remembered), http, form)
        with self._access.quota.admitted(caller.name):
            try:
                return page(visit)
            except ReticentError as error:
                return self._refusal(error, visit)

    def _identify(self, route: str, certificate: bytes | None, authorization: str) -> Caller:
        try:
            return self._access.identify(certificate, authorization)
        except PolicyError:
            self._calls.refused(self._access.claimed_name(certificate, authorization), route)
            raise

    def _sign_in_page(self, problem: str = "", status: int = 200) -> Response:
        return render(
            "sign_in", self._stores.name, None, status, problem=problem, has_provider=bool(self._provider)
        )

    def _sign_in(self, http: Request, form: Form) -> Response:
        if not (key := form.get("key", "").strip()):
            raise AuthenticationError("enter your key")
        return self._begin_session(key)

    def _to_provider(self, http: Request, form: Form) -> Response:
        attempt, url = self._configured_provider().begin()
        response = RedirectResponse(url, 303)
        response.set_cookie(
            self._attempt, attempt, _SIGN_IN_SECONDS, secure=True, httponly=True, samesite="lax"
        )
        return response

    def _from_provider(self, http: Request, form: Form) -> Response:
        asked, attempt = http.query_params, http.cookies.get(self._attempt, "")
        response = self._begin_session(
            self._configured_provider().finish(attempt, asked.get("state", ""), asked.get("code", ""))
        )
        response.delete_cookie(self._attempt, secure=True)
        return response

    def _configured_provider(self) -> Provider:
        if self._provider is None:
            raise NotFoundError("this console has no identity provider; sign in with a key")
        return self._provider

    def _begin_session(self, credential: str) -> Response:
        caller = self._identify("/sign-in", None, f"Bearer {credential}")
        with self._access.quota.admitted(caller.name):
            self._stores.actions.record(caller.author, "signed in", durably=False)
        response = RedirectResponse("/", 303)
        response.set_cookie(
            self._cookie, self._sessions.begin(credential), secure=True, httponly=True, samesite="lax"
        )
        return response

    def _sign_out(self, http: Request, form: Form) -> Response:
        self._sessions.end(http.cookies.get(self._cookie, ""))
        response = RedirectResponse("/sign-in", 303)
        response.delete_cookie(self._cookie, secure=True)
        return response

    def _refusal(self, error: ReticentError, visit: Visit | None = None) -> Response:
        status = status_of(error)
        REFUSALS.labels(status.reason).inc()
        message = f"{str(error)[:1].upper()}{str(error)[1:]}."
        if isinstance(error, AuthenticationError):
            return self._sign_in_page(message, status.http)
        return render("problem", self._stores.name, visit, status.http, problem=message)


async def _form(http: Request) -> Form:
    """A browser names the page that a form came from, and another port of this host is another site."""
    if (
        http.headers.get("origin") not in (None, f"https://{http.headers.get('host')}")
        and http.headers.get("sec-fetch-site") != "same-origin"
    ):
        raise PolicyError("this form is not from this console")

    def check(size: int) -> None:
        if size > _MAX_FORM_BYTES:
            raise InputError("the form is too long")

    return dict(parse_qsl((await read_body(http, check)).decode(errors="replace")))


def _static(name: str, http: Request, form: Form) -> Response:
    return Response((Path(__file__).parent / "static" / name).read_bytes(), media_type=_STATIC[name])


def _secured(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


@contextmanager
def serving_console(
    stores: SiloStores,
    credential: Credential,
    witness: Witness,
    calls: CallLog,
    activity: Callable[[], Activity | None],
) -> Iterator[None]:
    """Serves for as long as the block runs, if the silo's config has `console`."""
    if (settings := stores.config.console) is None:
        yield
        return
    access = AccessControl(settings, credential, roles=(Role.OFFICER,))
    with serving_app(access, settings.https, _Console(stores, access, witness, calls, activity).app()):
        log.info("the console is at https://%s/", settings.https)
        yield
