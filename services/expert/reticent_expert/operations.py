"""The expert service's own HTTPS calls: tool definitions, a row, and a question.

Each takes its expert from the router, which holds only those whose evidence stands and that nobody withdrew.
"""

from typing import Any

from pydantic import BaseModel, Field

from reticent.errors import InputError
from reticent.experts.answers import ExpertAnswer, answer_for
from reticent.experts.reading.result import reading_of_row
from reticent.experts.router import MAX_TURNS, ExpertRouter
from reticent.identity import Caller
from reticent.serving import AccessControl, JsonBody, Operation
from reticent.settings.schema import MAX_FEATURES
from reticent.tables.prediction import Threshold
from reticent.tables.tool import row_of, tool_definition
from reticent_expert.answering import ANSWERS, ask, find_expert


class DecisionRequest(JsonBody):
    """How probabilities become a label."""

    threshold: float | None = Field(
        None, ge=0, le=1, description="The positive label is the answer from this probability up"
    )
    positive: str | None = Field(None, max_length=100, description="The label that the threshold is about")


class RowRequest(DecisionRequest):
    """One case, as the arguments of the expert's tool."""

    expert: str = Field(max_length=256, description="Its name, which is also its tool's, or its digest")
    # Checked against the schema, whose errors never quote a key or a value.
    row: dict[str, Any] = Field(max_length=MAX_FEATURES, repr=False)


class QuestionRequest(DecisionRequest):
    """One case, in plain English."""

    question: str = Field(min_length=1, repr=False)
    history: list[str] = Field([], max_length=MAX_TURNS, repr=False, description="The earlier questions")
    expert: str = Field("", max_length=256, description="By default, the question is routed")
    max_new_tokens: int = Field(0, ge=0, description="Of the LLM's own answer, when no expert is used")


class Answer(BaseModel):
    """The keys of `reticent expert ask --json`."""

    text: str
    answer: str | None
    expert: str | None
    predicts: str | None
    probabilities: dict[str, float] | None
    llm_probabilities: dict[str, float] | None
    influences: dict[str, float]
    features: dict[str, float | str]
    sources: dict[str, str]
    missing: list[str]
    doubts: list[str]
    epsilon: float | None
    delta: float | None
    unit: str | None
    unenforced: bool | None
    contributors: list[str] | None
    model_digest: str | None

    @classmethod
    def of(cls, answer: ExpertAnswer) -> "Answer":
        return cls(text=answer.text, **answer.details())


class Tools(BaseModel):
    """One tool for each expert, in OpenAI's function format."""

    tools: list[dict[str, Any]]


def operations(access: AccessControl, router: ExpertRouter) -> list[Operation]:
    def tools(caller: Caller, request: None) -> Tools:
        return Tools(tools=[tool_definition(one.expert.schema) for _, one in sorted(router.experts.items())])

    def predict(caller: Caller, request: RowRequest) -> Answer:
        if (loaded := find_expert(router, request.expert)) is None:
            raise InputError("a row is not routed; name its expert")
        schema, threshold = loaded.expert.schema, Threshold.given(request.threshold, request.positive)
        reading = reading_of_row(schema, row_of(schema, request.row))
        answer = answer_for(loaded.expert, loaded.provenance, reading, threshold)
        ANSWERS.labels(loaded.provenance.name).inc()
        return Answer.of(answer)

    def consult(caller: Caller, request: QuestionRequest) -> Answer:
        return Answer.of(
            ask(
                access,
                router,
                request.question,
                request.expert,
                history=request.history,
                threshold=Threshold.given(request.threshold, request.positive),
                max_new_tokens=request.max_new_tokens,
            )
        )

    return [
        Operation("/v1/experts/tools", "Each expert as a tool that an LLM can call", None, Tools, tools),
        Operation("/v1/experts/predict", "An expert's answer for a row", RowRequest, Answer, predict),
        Operation("/v1/experts/ask", "An expert's answer to a question", QuestionRequest, Answer, consult),
    ]
