"""Whether a model can learn to stop while its output layer stays frozen."""

import torch

from reticent.models.causal import CausalModel
from reticent.models.weights.frozen import stored_of

# Of a typical row's norm. SmolLM2's <|im_end|> lies 0.015 from another row in the base, and 0.14 once tuned.
_ALIKE = 0.05
_ROWS_AT_ONCE = 4096


@torch.no_grad()
def is_untrained(model: CausalModel, token: int) -> bool:
    """Whether the token's row of the output layer is nearly zero, or nearly another token's.

    No hidden state can then make it the likeliest token. Base models often reserve such tokens for chat.
    """
    head = model.network.get_output_embeddings()
    if not isinstance(head, torch.nn.Linear):
        return False
    table = stored_of(head.weight).read()
    own, parts = table[token].float(), table.split(_ROWS_AT_ONCE)
    distances = torch.cat([(rows.float() - own).norm(dim=1) for rows in parts])
    distances[token] = own.norm()
    typical = torch.cat([rows.float().norm(dim=1) for rows in parts]).median()
    return bool(distances.min() < _ALIKE * typical)
