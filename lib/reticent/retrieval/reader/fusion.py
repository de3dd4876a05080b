"""Fusion-in-Decoder (Izacard and Grave, 2020): passages are encoded one by one, and decoded together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from reticent.inference.interface import Scores
from reticent.models.encoders import MAX_TOKENS, load_t5
from reticent.models.padding import SLACK, micro_batches, pad
from reticent.models.tokenizer import Tokenizer
from reticent.retrieval.documents import Hit, Passage

_PACKED_TOKENS = 256


class FusionInDecoder:
    """A T5 whose decoder attends to the encoder states of all passages at once.

    It answers one question at a time, so that no answer depends on another's padding.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        network = load_t5(name, revision)
        self.identity, self.model = network.identity, network.model
        config = self.model.config
        self._start, self._end = config.pad_token_id, config.eos_token_id  # as in every T5
        self.tokenizer = Tokenizer(network.tokenizer, self._start, self._end)
        # `generate` takes whatever it is not told from here, where a model may ask for beams or penalties.
        self.model.generation_config = GenerationConfig(
            decoder_start_token_id=self._start, pad_token_id=self._start, eos_token_id=self._end
        )

    def encode(self, question: str, passages: Sequence[Passage | Hit]) -> list[Tensor]:
        """Encoder states [tokens, width] of the question with each passage, or alone if there is none."""
        return self._states(self._rows(question, passages, MAX_TOKENS))

    def encode_batch(
        self, questions: Sequence[str], passages: Sequence[Sequence[Passage]], limit: int
    ) -> list[list[Tensor]]:
        """For training: `encode` for each question, up to rounding, with `limit` tokens a passage."""
        each = [self._rows(*pair, limit) for pair in zip(questions, passages, strict=True)]
        rows = [row for own in each for row in own]
        slack = SLACK[self.model.device.type]
        states: dict[int, Tensor] = {}
        for group in micro_batches([len(row) for row in rows], len(rows) * limit, slack):
            states.update(zip(group, self._states([rows[i] for i in group]), strict=True))
        ordered = (states[i] for i in range(len(rows)))
        return [[next(ordered) for _ in own] for own in each]

    def target(self, answer: str) -> list[int]:
        return [*self.tokenizer.encode(answer), self._end]

    def log_likelihoods(self, states: Sequence[Tensor], targets: Sequence[Sequence[int]]) -> Tensor:
        """[targets]: the log-likelihood of each target, given its own states [tokens, width]."""
        device = self.model.device
        _, mask = pad([[0] * len(state) for state in states], device)
        labels, label_mask = pad(targets, device)
        logits: Tensor = self.model(
            encoder_outputs=(pad_sequence(list(states), batch_first=True),),
            attention_mask=mask.long(),
            decoder_input_ids=pad([(self._start, *target[:-1]) for target in targets], device)[0],
            use_cache=False,
        ).logits
        return (logits.log_softmax(dim=-1).gather(2, labels[..., None])[..., 0] * label_mask).sum(dim=1)

    def generate(self, states: Sequence[Tensor], max_new_tokens: int) -> tuple[str, bool]:
        """The greedy answer, and whether it ended by itself."""
        fused = BaseModelOutput(torch.cat(list(states))[None])
        tokens = self.model.generate(encoder_outputs=fused, max_new_tokens=max_new_tokens)[0].tolist()
        return self.tokenizer.decode_continuation([], tokens[1:]).strip(), tokens[-1] == self._end

    def score(self, states: Sequence[Tensor], answers: Sequence[Sequence[int]]) -> list[Scores]:
        fused, empty = torch.cat(list(states)), np.empty(0, np.float32)
        per_pass = max(1, _PACKED_TOKENS // max(map(len, answers), default=1))
        scores = []
        for start in range(0, len(answers), per_pass):
            group = answers[start : start + per_pass]
            for target, distributions in zip(group, self._distributions(fused, group), strict=True):
                own = distributions[range(len(target) - 1), list(target[:-1])]  # all but the end of text
                greedy = own >= distributions[:-1].amax(dim=1)
                scores.append(Scores(own.cpu().numpy(), greedy.cpu().numpy(), empty, empty))
        return scores

    def _rows(self, question: str, passages: Sequence[Passage | Hit], limit: int) -> list[list[int]]:
        opening = f"question: {self.tokenizer.prefix(question, limit // 2)}"
        texts = [f"{opening} context: {f'{p.title}. ' if p.title else ''}{p.text}" for p in passages] or [
            opening
        ]
        return [[*self.tokenizer.encode(text)[: limit - 1], self._end] for text in texts]

    def _states(self, rows: Sequence[Sequence[int]]) -> list[Tensor]:
        tokens, mask = pad(rows, self.model.device)
        states = self.model.get_encoder()(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        return [state[: len(row)] for state, row in zip(states, rows, strict=True)]

    def _distributions(self, fused: Tensor, targets: Sequence[Sequence[int]]) -> Sequence[Tensor]:
        """Log-probabilities [tokens, vocabulary] for each target.

        Targets go end to end in one row, hidden from each other, so that the passages are projected only
        once. T5's positions are relative, so this changes nothing.
        """
        device, lengths = self.model.device, [len(target) for target in targets]
        tokens = [token for target in targets for token in (self._start, *target[:-1])]
        mask = torch.block_diag(*(torch.ones(n, n, device=device).tril() for n in lengths))
        logits: Tensor = self.model(
            encoder_outputs=(fused[None],),
            decoder_input_ids=torch.tensor([tokens], device=device),
            decoder_attention_mask=(1 - mask)[None, None] * torch.finfo(fused.dtype).min,
            use_cache=False,
        ).logits
        return list(logits[0].log_softmax(dim=-1).split(lengths))
