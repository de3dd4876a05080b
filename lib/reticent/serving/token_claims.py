"""What a genuine token's claims grant: whether its bearer is let in, in which role, with which groups."""

import logging
import math
from collections.abc import Callable, Mapping

from reticent.errors import AuthenticationError, PolicyError
from reticent.identity import Caller, Role
from reticent.identity.principal import MAX_HOLDER
from reticent.normalization import fold, group_names, normalise
from reticent.settings.service import ConsoleOidc, Oidc

log = logging.getLogger(__name__)

REPEAT_SECONDS = 3600.0  # before the same warning is logged again
Claims = Mapping[str, object]


class ClaimRules:
    """Makes a caller of verified claims: those of an access token or, at the console, of an ID token."""

    def __init__(self, settings: Oidc, clock: Callable[[], float]) -> None:
        self._settings, self._clock = settings, clock
        self._warned: dict[str, float] = {}
        if not (isinstance(settings, ConsoleOidc) or settings.scope or settings.role):
            self._warn(
                "any token for `oidc.audience` makes a reader, and Entra ID gives one to every application "
                "of the tenant; set `oidc.scope` or `oidc.role`"
            )
        if "account" in _strings(settings.audience):
            self._warn("Keycloak gives every client the audience `account`; use another as `oidc.audience`")

    def caller(self, claims: Claims, institution: str) -> Caller:
        """A reader or, at the console, an officer if one of their groups is named for that."""
        settings = self._settings
        if isinstance(settings, ConsoleOidc):
            _check_id_token(claims, settings.audience)
        else:
            _check_access_token(claims)
        self._check_permission(claims)
        name, groups = f"token:{claims['sub']}", self._groups(claims)
        if isinstance(settings, ConsoleOidc) and groups & group_names(settings.officers):
            holder = normalise(str(claims.get("name") or claims.get("preferred_username") or ""))
            return Caller(institution, Role.OFFICER, name, groups, holder[:MAX_HOLDER])
        return Caller(institution, Role.READER, name, groups)

    def _check_permission(self, claims: Claims) -> None:
        scope, role, roles_claim = self._settings.scope, self._settings.role, self._settings.roles_claim
        scopes = " ".join(_strings(claims.get("scp")) + _strings(claims.get("scope"))).split(" ")
        if scope and scope not in scopes:
            raise PolicyError(f"the token lacks the scope `{scope}`; ask the identity provider for it")
        if role and role not in _strings(_find(claims, roles_claim)):
            raise PolicyError(
                f"the token lacks the role `{role}` in `{roles_claim}`; have it assigned to you"
            )

    def _groups(self, claims: Claims) -> frozenset[str]:
        path, root = self._settings.groups_claim, self._settings.groups_root
        # A character that folds to a slash, such as U+FF0F, would put a top-level group under another.
        listed = [
            fold(one) for one in _strings(_find(claims, path)) if fold(one).count("/") == one.count("/")
        ]
        if not listed and (claims.get("_claim_names") or claims.get("hasgroups")):
            self._warn(
                "a caller has no groups, since the provider left them out of the token (group overage); "
                "in Entra ID, send only the groups assigned to the application, or use app roles"
            )
        elif not listed:
            self._warn(
                f"a caller has no groups, since the token lists none in `{path}` (`oidc.groups_claim`)"
            )
        # Split, an entry such as `x,cardiology` would grant a group that it is not.
        whole = [name for name in listed if not set(name) & set(",;")]
        if whole != listed:
            self._warn("a token's group is ignored, since its name holds a comma or a semicolon; rename it")
        # Without its path, /external/cardiology cannot be told from /hospital/cardiology.
        names = [name for name in whole if not root or name.startswith("/")]
        if names != whole:
            self._warn("a token's group is ignored, since `oidc.groups_root` needs full paths; send those")
        return group_names([*names, *(_short_name(name, root or "/") for name in names)])

    def _warn(self, message: str) -> None:
        """`message` holds nothing from a token, so there are few of them."""
        if self._clock() - self._warned.get(message, -math.inf) >= REPEAT_SECONDS:
            self._warned[message] = self._clock()
            log.warning("%s", message)


def _check_access_token(claims: Claims) -> None:
    if "cnf" in claims:
        raise AuthenticationError(
            "the token is bound to a key, which this service cannot check; send a plain bearer token"
        )
    if not _may_be(claims, "bearer"):
        raise AuthenticationError("the token is of another kind, such as an ID token; send an access token")


def _check_id_token(claims: Claims, client: str) -> None:
    """Another client's access token can have the console as its audience. It then names that client."""
    issued_to = [claims.get(name, client) for name in ("azp", "appid", "client_id")]
    if not _may_be(claims, "id") or any(one != client for one in issued_to):
        raise AuthenticationError("the token is not an ID token of this console; sign in at its own page")


def _may_be(claims: Claims, kind: str) -> bool:
    """Keycloak signs several kinds of token with one key, and names each in `typ`. Logouts have `events`."""
    return str(claims.get("typ", kind)).lower() in (kind, "jwt") and "events" not in claims


def _find(claims: object, path: str) -> object:
    """The claim at a dotted path. Names may hold dots too, so the token's own names say where to split it."""
    if not isinstance(claims, dict):
        return None
    if isinstance(claims.get(path), list | str):
        return claims[path]
    parents = [name for name in claims if path.startswith(f"{name}.")]
    found = [one for name in parents if (one := _find(claims[name], path[len(name) + 1 :])) is not None]
    return found[0] if len(found) == 1 else None


def _strings(claim: object) -> list[str]:
    return [one for one in (claim if isinstance(claim, list | tuple) else [claim]) if isinstance(one, str)]


def _short_name(path: str, root: str) -> str:
    """A group's path below `root`, or nothing. It never begins with a slash, as another group's path does."""
    before, _, below = path.partition(fold(root).rstrip("/") + "/")
    return "" if before or below.lstrip().startswith("/") else below
