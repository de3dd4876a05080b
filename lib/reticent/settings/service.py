"""A service's config: where it listens, what it keeps, whom it calls, and whom it answers."""

import ipaddress
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from reticent.settings.base import ModelName, Name, Settings


def check_address(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError("write it as HOST:PORT")
    return address


def check_url(url: str) -> str:
    """Keys that came in plain HTTP over a network could be anyone's."""
    parts = urlsplit(url)
    if parts.hostname and (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
    ):
        return url
    raise ValueError("give an https:// address")


def check_proxy(url: str) -> str:
    """gRPC would ignore any other kind in silence, and dial the host itself."""
    parts = urlsplit(url)
    if parts.scheme != "http" or not parts.hostname:
        raise ValueError("write it as http://HOST:PORT; TLS passes through it unopened")
    return url


def is_loopback(host: str) -> bool:
    """Of an IP address. A name, even `localhost`, is whatever the resolver says."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


Address = Annotated[str, AfterValidator(check_address)]


class RequestLimits(Settings):
    """How much one caller may ask of a service."""

    message_bytes: int = Field(1 << 20, ge=1024, le=32 << 20)
    prompt_characters: int = Field(100_000, ge=1)
    output_tokens: int = Field(131_072, ge=1)  # by default, the model's own context is the bound
    texts: int = Field(256, ge=1)  # prompts or continuations in one gRPC call
    requests_per_minute: int = Field(600, ge=1)  # for each caller
    concurrent_requests: int = Field(8, ge=1, le=128)  # for each caller


class Oidc(Settings):
    """The identity provider whose tokens make their bearer a reader."""

    issuer: Annotated[str, AfterValidator(check_url)]
    audience: str | tuple[str, ...] = Field(min_length=1)  # a token must be for one of them
    scope: str | None = Field(None, min_length=1)  # that a token must have
    role: str | None = Field(None, min_length=1)  # likewise; with both set, it must have both
    roles_claim: str = Field("roles", min_length=1)
    groups_claim: str = Field("groups", min_length=1)
    groups_root: str | None = Field(None, pattern="^/")  # the path below which groups have short names
    discovery: Annotated[str, AfterValidator(check_url)] | None = None  # where it is not under `issuer`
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


class SiteServer(Settings):
    """An HTTP server of the site's own that runs a language model."""

    url: Annotated[str, AfterValidator(check_url)]  # up to and with /v1
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")  # the variable that holds its key
    ca: Path | None = None  # its root, where the system does not know it
    timeout: float = Field(120, gt=0)  # seconds


class InferenceServer(SiteServer):
    """The server that generates in the silo's place. It is sent the readers' prompts."""

    kind: Literal["vllm", "llama.cpp"]
    # The releases that it holds, by alias, name, id or digest; the silo runs the others. Unset, all of them.
    models: tuple[str, ...] | None = Field(None, min_length=1)
    adapters: Path | None = None  # where the silo puts each LoRA adapter that is asked for, for vLLM to load
    check_every: float = Field(300, ge=1)  # seconds for which a check of its scores holds

    @model_validator(mode="after")
    def _only_vllm_loads_adapters(self) -> Self:
        if self.adapters and (self.kind != "vllm" or self.models):
            raise ValueError("`adapters` is for `kind: vllm`, with no `models`")
        return self


class Batch(Settings):
    """How much a model in this process works on at once. Further requests wait for a place."""

    requests: int = Field(32, ge=1, le=128)
    # Of their prompts and answers, in the key-value cache. Unset, it follows the model and the free memory.
    tokens: int | None = Field(None, ge=128)


class ModelServing(Serving):
    """How a silo serves its released models, and to whom."""

    readers: tuple[str, ...] = ("public",)  # the groups that may ask; public: every reader of the institution
    allow_unenforced: bool = False
    loaded_models: int = Field(4, ge=1)  # kept in memory at once, as far as it has room
    logprobs: bool | None = None  # whether readers get log-probabilities; unset, only from gRPC's `Score`
    batch: Batch = Batch()
    server: InferenceServer | None = None


class ConsoleOidc(Oidc):
    """The identity provider that officers sign in at. `audience` is the console's client id there."""

    audience: str = Field(min_length=1)
    officers: tuple[str, ...] = Field(min_length=1)  # the groups whose members are officers
    url: Annotated[str, AfterValidator(check_url)]  # the console's own, as browsers reach it
    client_secret_env: str | None = None  # the variable that holds it; unset, the client is a public one

    @model_validator(mode="after")
    def _id_tokens_have_no_scope(self) -> Self:
        if self.scope:
            raise ValueError("the console reads ID tokens, which have no scope; remove `scope`")
        return self


class Console(Serving):
    """The officer's web console."""

    https: Address
    oidc: ConsoleOidc | None = None


class Host(Settings):
    """The consortium's host: the name of its root, and its aggregator's address."""

    name: Name
    address: Address
    proxy: Annotated[str, AfterValidator(check_proxy)] | None = None  # unset, that of `https_proxy`
    # The name that TLS shows to an ingress or a firewall. The aggregator's certificate must hold it.
    tls_name: str | None = Field(None, pattern=r"^[A-Za-z0-9.-]{1,253}$")


class ServiceConfig(Settings):
    """What every service needs: its certificates, its state folder and its addresses."""

    pki: Path
    state: Path
    listen: Address
    metrics: Address | None = None


class AggregatorConfig(ServiceConfig):
    """The aggregator service, and its limits on updates and on analysts' requests."""

    max_values: int = Field(1_000_000_000, ge=1)  # in one update; the sum takes 4.5 bytes of disk for each
    analyst_requests_per_minute: int = Field(3000, ge=1)  # for each institution; a `job watch` makes 240


class SiloConfig(ServiceConfig):
    """The silo service: its site policy, its consortium's host and its auditor."""

    site: Path
    host: Host
    auditor: Address
    site_state: Path | None = None  # the hold-out key and the ledger; unset, they live in `state`
    reconcile: Literal["manual", "automatic"] = "manual"  # when this state is behind the auditor's copy
    serving: ModelServing | None = None  # unset, the silo answers nobody but its auditor
    share_progress: bool = False  # true tells the consortium how far training is, which hints at its size
    console: Console | None = None
    retriever: Address | None = None  # for forgetting; unset, that of a retriever.yaml beside `pki`
    allow_unenforced: bool = False  # whether a job may go on from an unenforced release
    simulated_parent: Path | None = None  # set by `simulate` alone: the folder of its job's `from`


class RetrieverWatch(Settings):
    """A retriever that the auditor probes at intervals."""

    address: Address
    every: float = Field(3600, ge=1)  # seconds between rounds of probes


class AuditorConfig(ServiceConfig):
    """The auditor service: its site policy, and the services that it probes."""

    site: Path
    silo: Address
    retriever: RetrieverWatch | None = None


class AnalystConfig(Settings):
    """What an analyst needs to submit jobs: certificates, and the consortium's host."""

    pki: Path
    host: Host


DEFAULT_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class ExpertConfig(ServiceConfig):
    """The expert service: its frozen LLM, and whose experts it serves."""

    model: ModelName = DEFAULT_LLM
    encoder: ModelName = DEFAULT_ENCODER
    layer: int | None = Field(None, ge=0)  # that new attachments enter; unset, the last but one
    writer: ModelName | None = None  # an LLM that rewrites some of the synthetic questions
    steps: int | None = Field(None, ge=1, le=100_000)  # of a new encoder's training; unset, by its features
    publishers: tuple[Name, ...] | None = None  # the institutions whose experts are served; unset, any member
    max_experts: int = Field(16, ge=1)
    host: Host | None = None  # whose aggregator tells it of withdrawals
    allow_unenforced: bool = False
    serving: Serving = Serving()
