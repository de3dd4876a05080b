"""llama.cpp's server, through its own route, which gives token ids."""

from collections.abc import Generator, Sequence
from contextlib import closing

from reticent.errors import InputError
from reticent.inference import Decoding
from reticent.models.runtime.sampling import Token
from reticent.serving.external.client import Capacity, Chunk, Json, LostError, ServerClient

# Its own routes lie beside /v1.
_COMPLETION, _PROPERTIES = "../completion", "../props"
_RANDOM_SEED = 2**32 - 1


class LlamaCppClient(ServerClient):
    """Each request sets every sampling option, so that none of the server's own applies."""

    def capacity(self, model: str) -> Capacity:
        properties = self._call("GET", _PROPERTIES, params={"model": model}).json()
        return Capacity(
            int(properties["default_generation_settings"]["n_ctx"]), int(properties["total_slots"])
        )

    def likeliest(self, model: str, row: Sequence[int], count: int) -> dict[int, float]:
        body = _request(model, row, 1, Decoding(logprobs=count))
        # The server reports nothing for a token that is part of a character, so it is made to choose another.
        answer = self._call("POST", _COMPLETION, json=body | {"grammar": 'root ::= " " [a-z]+'}).json()
        return dict(_token(answer["completion_probabilities"][0], count).top)

    def chunks(
        self, model: str, row: Sequence[int], count: int, decoding: Decoding, end: int | None
    ) -> Generator[Chunk | None, None, None]:
        if decoding.penalizes:
            raise InputError(
                "this model runs on llama.cpp, whose penalties count the prompt's words too; leave out "
                "`frequency_penalty` and `presence_penalty`"
            )
        if model not in self.cards():  # with one model, it answers to any name
            raise LostError("the inference server no longer has the model")
        made = 0
        with closing(
            self._events(_COMPLETION, _request(model, row, count, decoding) | {"stream": True})
        ) as events:
            for event in events:
                if event is None:
                    yield None
                elif event["stop"]:
                    ended = event["stop_type"] == "eos"
                    yield Chunk(event["content"], event["tokens_predicted"] - ended, (), ended, not ended)
                elif end in event["tokens"]:  # the server may not know the token that the model was taught
                    yield Chunk("", made, ended=True)
                else:
                    made, wanted = event["tokens_predicted"], decoding.logprobs
                    scored = [] if wanted is None else event["completion_probabilities"]
                    yield Chunk(event["content"], made, tuple(_token(one, wanted or 0) for one in scored))


def _request(model: str, row: Sequence[int], count: int, decoding: Decoding) -> Json:
    return {
        "model": model,
        "prompt": list(row),
        "n_predict": count,
        "cache_prompt": False,  # or the time of an answer would tell whether another caller sent its prompt
        "return_tokens": True,
        "samplers": ["temperature", "top_p"],
        "temperature": decoding.temperature,
        "top_p": decoding.top_p,
        "seed": _RANDOM_SEED if decoding.seed is None else decoding.seed % _RANDOM_SEED,
        "dynatemp_range": 0,
        "mirostat": 0,
        "n_probs": 0 if decoding.logprobs is None else max(decoding.logprobs, 1),
        "post_sampling_probs": False,
    }


def _token(scored: Json, top: int) -> Token:
    likeliest = tuple((int(one["id"]), float(one["logprob"])) for one in scored["top_logprobs"][:top])
    return Token(int(scored["id"]), float(scored["logprob"]), likeliest)
