"""The tuned loss and its gradients, against stock transformers and PEFT on one record at a time."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import cosine_similarity, cross_entropy

from reticent.training.loss import TokenLoss
from reticent.training.precision import narrowed_weights
from reticent.training.sequences import COUNTED, TokenRow
from tiny_models import make_tiny_model


def stock_losses(pair, rows):
    losses = []
    for row in rows:
        tokens = torch.tensor([[pair.tokenizer.bos_token_id, *row]])
        logits = pair.stock(input_ids=tokens, use_cache=False).logits
        losses.append(cross_entropy(logits[0, :-1], tokens[0, 1:], reduction="none"))
    return torch.cat(losses)


def tuned_losses_and_gradient(trainer, rows, dtype):
    with narrowed_weights(trainer._model.network, dtype):
        begin = trainer._adapted.base.tokenizer.begin
        padded = TokenLoss(trainer._model, dtype)(
            [TokenRow(row, [COUNTED] * len(row), begin) for row in rows]
        )
        losses = torch.cat([own[: len(row)] for own, row in zip(padded, rows, strict=True)]).cpu()
        return losses.detach(), gradient(losses, trainer._peft.shared)


def gradient(losses, parameters):
    """Of an unevenly weighted sum, so that each token's own gradient has to be right."""
    total = losses @ torch.linspace(0.5, 1.5, len(losses))
    return torch.cat([part.flatten() for part in torch.autograd.grad(total, parameters)]).cpu()


@pytest.fixture
def rows(monkeypatch):
    """More positions, and more of the vocabulary, than the fused head takes at once."""
    monkeypatch.setattr("reticent.training.loss._POSITIONS", 256)
    monkeypatch.setattr("reticent.training.loss._VOCABULARY", {"cpu": 100, "cuda": 100})
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(300, (length,), generator=generator).tolist() for length in (128, 1, 128, 100, 47)]


def test_losses_and_gradients_equal_stock_peft(pair, rows):
    expected = stock_losses(pair, rows)
    stock = {name.replace(".default", ""): p for name, p in pair.stock.named_parameters() if p.requires_grad}
    assert stock.keys() == pair.trainer._peft.parameters.keys()
    expected_gradient = gradient(expected, [stock[name] for name in pair.trainer._peft.parameters])

    losses, found = tuned_losses_and_gradient(pair.trainer, rows, torch.float32)
    torch.testing.assert_close(losses, expected.detach(), rtol=0, atol=1e-4)
    assert (found - expected_gradient).norm() < 1e-4 * expected_gradient.norm()

    _, rough = tuned_losses_and_gradient(pair.trainer, rows, torch.bfloat16)
    assert rough.dtype == torch.float32
    assert cosine_similarity(rough, expected_gradient, dim=0) > 0.99


def test_the_fused_head_covers_capped_logits(pair):
    assert pair.trainer._model.head.cap == (8.0 if pair.architecture == "gemma2" else None)


def test_a_cap_too_wide_to_show_on_the_base_model_is_still_found(make_trainer, tmp_path):
    config = make_tiny_model(tmp_path, "gemma2") / "config.json"
    config.write_text(config.read_text().replace('softcapping": 8.0', 'softcapping": 5000.0'))
    assert "5000" in config.read_text()
    assert make_trainer(model=tmp_path)._model.head.cap == 5000


def test_bf16_keeps_its_precision_when_all_logits_are_far_from_zero(make_trainer, rows, tmp_path):
    file = make_tiny_model(tmp_path) / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    weights["lm_head.weight"] += 20 * torch.linspace(-1, 1, 64)
    save_file(weights, file)
    trainer = make_trainer(model=tmp_path)
    exact, _ = tuned_losses_and_gradient(trainer, rows, torch.float32)
    rough, _ = tuned_losses_and_gradient(trainer, rows, torch.bfloat16)
    assert (rough - exact).abs().mean() < 0.03


def test_held_out_loss_equals_stock_peft_with_and_without_the_adapter(pair, notes, tmp_path):
    sequences = pair.trainer.encode(notes[:4], "split", tmp_path)
    rows = [
        [*pair.tokenizer.encode(n, add_special_tokens=False), pair.tokenizer.eos_token_id] for n in notes[:4]
    ]
    with torch.no_grad():
        tuned = stock_losses(pair, rows)
        with pair.stock.disable_adapter():
            base = stock_losses(pair, rows)
    assert not torch.allclose(tuned, base, atol=0.01)
    assert pair.trainer.measure(sequences, base=False) == (
        pytest.approx(float(tuned.sum()), rel=1e-5),
        len(tuned),
    )
    assert pair.trainer.measure(sequences, base=True) == (
        pytest.approx(float(base.sum()), rel=1e-5),
        len(base),
    )
