"""Service settings: addresses, callers and request limits."""

import ipaddress
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from reticent.settings.base import Settings


def check_address(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError("write it as HOST:PORT")
    return address


def check_url(url: str) -> str:
    """Keys that came in plain HTTP over a network could be anyone's."""
    parts = urlsplit(url)
    if parts.hostname and (
        parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(parts.hostname))
    ):
        return url
    raise ValueError("give an https:// address")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


Address = Annotated[str, AfterValidator(check_address)]


class RequestLimits(Settings):
    """How much one caller may ask of a service."""

    message_bytes: int = Field(1 << 20, ge=1024, le=32 << 20)
    prompt_characters: int = Field(100_000, ge=1)
    output_tokens: int = Field(1024, ge=1)
    texts: int = Field(256, ge=1)  # prompts or continuations in one gRPC call
    requests_per_minute: int = Field(600, ge=1)  # for each caller
    concurrent_requests: int = Field(8, ge=1, le=128)  # for each caller


class Oidc(Settings):
    """The identity provider whose tokens make their bearer a reader."""

    issuer: Annotated[str, AfterValidator(check_url)]
    audience: str = Field(min_length=1)
    groups_claim: str = Field("groups", min_length=1)
    ca: Path | None = None  # the issuer's root, where the system does not know it


class Serving(Settings):
    """A service's HTTPS endpoint, its identity provider and its request limits."""

    https: Address | None = None  # the OpenAI-compatible endpoint
    certificate: Path | None = None  # its key and chain in one PEM file; unset, the service's own
    oidc: Oidc | None = None
    limits: RequestLimits = RequestLimits()

    @model_validator(mode="after")
    def _https_settings_need_https(self) -> Self:
        if self.https is None and (self.certificate or self.oidc):
            raise ValueError("`certificate` and `oidc` are for the HTTPS endpoint; set `https` too")
        return self


class ModelServing(Serving):
    """How a silo serves its released models, and to whom."""

    readers: tuple[str, ...] = ("public",)  # the groups that may ask; public: every reader of the institution
    allow_unenforced: bool = False
    loaded_models: int = Field(1, ge=1)  # kept in memory at once
