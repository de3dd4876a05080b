"""The retriever's own HTTPS routes. These models are also their OpenAPI description."""

from pydantic import BaseModel, Field, RootModel

from reticent.errors import InputError
from reticent.identity import Caller
from reticent.retrieval import Document, Filter, Hit
from reticent.retrieval.documents import AddedCounts
from reticent.retrieval.limits import MAX_K
from reticent.retrieval.receipts import Receipt
from reticent.serving import JsonBody, Operation
from reticent.settings.retrieval import MAX_READ
from reticent_retriever.handler import ADDING, ASKING, ERASING, RetrieverHandler


class _Filtered(JsonBody):
    subject: str | None = Field(None, description="Only this person's documents", repr=False)
    where: dict[str, str] = Field({}, description="Only documents with this metadata", repr=False)

    @property
    def only(self) -> Filter:
        return Filter(self.subject, self.where)


class SearchRequest(_Filtered):
    """The caller's groups come from their certificate, key or token."""

    query: str = Field(repr=False)
    k: int = Field(5, ge=1, le=MAX_K, description="The number of passages")


class SearchResponse(BaseModel):
    """The best passages that the caller may read, best first."""

    passages: list[Hit]


class AskRequest(_Filtered):
    """The caller's groups come from their certificate, key or token."""

    question: str = Field(repr=False)
    k: int | None = Field(None, ge=0, le=MAX_READ, description="The number of passages to read")


class AskResponse(BaseModel):
    """An answer, with the passages that were read for it."""

    answer: str
    found: bool | None = Field(description="False: no passage answers. Null: that was not checked")
    citations: list[Hit] = Field(description="The passages that support the answer")
    passages: list[Hit]


class NewDocument(JsonBody):
    """It replaces any document with its id."""

    id: str = Field(repr=False)
    text: str = Field(description="Plain text or Markdown. A form feed ends a page", repr=False)
    readers: list[str] = Field(description="The groups that may read it; `public` is everyone")
    title: str = Field("", repr=False)
    subject: str = Field("", description="Whom it is about, with semicolons between people", repr=False)
    metadata: dict[str, str] = Field({}, repr=False)
    source: str = Field("", description="The import that it is part of")


class AddRequest(JsonBody):
    """All the documents are checked before any is stored."""

    documents: list[NewDocument] = Field(min_length=1)


class AddResponse(RootModel[AddedCounts]):
    """How many documents and passages were stored."""


class EraseRequest(JsonBody):
    """Either an id or a subject."""

    id: str | None = Field(None, repr=False)
    subject: str | None = Field(None, repr=False)
    forever: bool = Field(False, description="Later imports leave this subject out")


def operations(handler: RetrieverHandler) -> list[Operation]:
    def search(caller: Caller, request: SearchRequest) -> SearchResponse:
        return SearchResponse(passages=handler.search(caller, [request.query], request.k, request.only)[0])

    def ask(caller: Caller, request: AskRequest) -> AskResponse:
        (one,) = handler.ask(caller, [request.question], request.k, request.only)
        return AskResponse(answer=one.text, found=one.found, citations=one.citations, passages=one.passages)

    def add(caller: Caller, request: AddRequest) -> AddResponse:
        documents = []
        for number, one in enumerate(request.documents):
            try:
                documents.append(Document(**one.model_dump()))
            except InputError as error:
                raise InputError(f"documents.{number}: {error}") from None
        return AddResponse(handler.add(caller, documents))

    def erase(caller: Caller, request: EraseRequest) -> Receipt:
        if (request.id is None) == (request.subject is None):
            raise InputError("give either `id` or `subject`")
        name = request.id or request.subject or ""
        return handler.erase(caller, "subject" if request.id is None else "id", name, request.forever)

    return [
        Operation("/v1/search", "Find passages", SearchRequest, SearchResponse, search, ASKING),
        Operation("/v1/ask", "Answer from the passages", AskRequest, AskResponse, ask, ASKING),
        Operation("/v1/add", "Add documents", AddRequest, AddResponse, add, ADDING, large=True, changes=True),
        Operation(
            "/v1/erase", "Erase, for a signed receipt", EraseRequest, Receipt, erase, ERASING, changes=True
        ),
    ]
