"""A service's own calls over HTTPS, beside OpenAI's: JSON in, JSON out, and their OpenAPI description."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from reticent.identity import Caller, Role
from reticent.identity.principal import ASKING_ROLES
from reticent.serving.openai_requests import Json, JsonBody

DESCRIPTION_PATH = "/openapi.json"


@dataclass(frozen=True)
class Operation:
    """One route. It is a POST of `request`, or a GET if that is None, and `run` is then given None.

    `run` is called on a worker thread, and only for a verified caller of this site with one of `roles`.
    """

    path: str
    summary: str
    request: type[JsonBody] | None
    response: type[BaseModel]
    run: Callable[[Caller, Any], BaseModel]
    roles: tuple[Role, ...] = ASKING_ROLES
    large: bool = False  # its body may be as large as a gRPC message
    changes: bool = False  # it changes state, so its start and end are logged durably

    @property
    def method(self) -> str:
        return "POST" if self.request else "GET"


class Fault(BaseModel):
    """Why a request was refused, or failed."""

    message: str
    type: str
    code: str
    param: None


class Refusal(BaseModel):
    """The body of every response whose status is not 200."""

    error: Fault


def describe(title: str, operations: Sequence[Operation]) -> Json:
    """An OpenAPI 3.1 document."""
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(Refusal, "serialization")]
    models += [(one.response, "serialization") for one in operations]
    models += [(one.request, "validation") for one in operations if one.request]
    references, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")

    def body(model: type[BaseModel], mode: JsonSchemaMode) -> Json:
        return {"content": {"application/json": {"schema": references[model, mode]}}}

    def described(one: Operation) -> Json:
        request = (
            {"requestBody": {"required": True, **body(one.request, "validation")}} if one.request else {}
        )
        return {
            "operationId": one.path.removeprefix("/v1/").replace("/", "_"),
            "summary": one.summary,
            "description": f"For these roles: {', '.join(one.roles)}.",
            **request,
            "responses": {
                "200": {"description": "Done", **body(one.response, "serialization")},
                "default": {"description": "Refused, or failed", **body(Refusal, "serialization")},
            },
        }

    schemes = {"bearer": {"type": "http", "scheme": "bearer"}, "certificate": {"type": "mutualTLS"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": version("reticent")},
        "paths": {one.path: {one.method.lower(): described(one)} for one in operations},
        "components": {"schemas": schemas["$defs"], "securitySchemes": schemes},
        "security": [{name: []} for name in schemes],
    }
