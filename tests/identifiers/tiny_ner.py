"""A real BERT for token classification, with weights set so that it knows a few names and no others."""

from pathlib import Path

import torch
from transformers import BertConfig, BertForTokenClassification, BertTokenizer

NAMES = ("Kwame", "Okafor", "Priya", "Foley")
WINDOW = 32


def make_tiny_ner(folder: Path, labels: tuple[str, str] = ("O", "B-PER")) -> Path:
    words = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *NAMES)
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=2,
        intermediate_size=2,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=WINDOW,
        id2label=dict(enumerate(labels)),
    )
    model = BertForTokenClassification(config).requires_grad_(False)
    for name, weight in model.named_parameters():  # each layer then passes its input on
        weight.fill_(name.endswith("LayerNorm.weight"))
    model.get_input_embeddings().weight.copy_(torch.eye(2)[[int(word in NAMES) for word in words]])
    model.classifier.weight.copy_(5 * torch.eye(2))
    model.save_pretrained(folder)
    BertTokenizer({word: at for at, word in enumerate(words)}, do_lower_case=False).save_pretrained(folder)
    return folder
