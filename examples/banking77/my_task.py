"""Fine-tunes MiniLM's top layer and a new head, to tell which of 77 things a bank's customer wants.

The saved weights are those of the whole model: load them into `classifier()`, and call it on tokenised text.
"""

import csv
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import gtpd
from gtpd.tasks.settings import TaskSettings
from gtpd.tasks.splits import split_rows

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
# 1.95 million parameters. The rest are frozen, so they are never sent.
TRAINED = ("bert.encoder.layer.5.", "bert.pooler.", "classifier.")
INTENTS, TOKENS, BATCH_SIZE, LEARNING_RATE = 77, 24, 16, 1e-3
SKEW = TaskSettings(split="dirichlet", concentration=0.5)


def make(agent: gtpd.AgentInfo) -> gtpd.Task:
    # First, so that the head starts from the same values at every site.
    model = classifier()
    # A real site would load its own files. Here each takes a share, with a mix of intents of its own.
    texts, labels = read(agent.data / "train.csv")
    own = split_rows(labels, agent.count, SKEW, seed=0)[agent.index]
    held_out = (column[agent.index :: agent.count] for column in read(agent.data / "test.csv"))
    return task(model, encode(model, texts[own], labels[own]), encode(model, *held_out))


def classifier() -> nn.Module:
    model = AutoModelForSequenceClassification.from_pretrained(PRETRAINED, num_labels=INTENTS)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name.startswith(TRAINED)
    return model


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The questions, and their intents numbered in sorted order."""
    with path.open(newline="", encoding="utf-8") as file:
        texts, intents = np.array(list(csv.reader(file))[1:]).T
    return texts, np.unique(intents, return_inverse=True)[1]


@torch.no_grad()
def encode(model: nn.Module, texts: np.ndarray, labels: np.ndarray) -> TensorDataset:
    """Runs the frozen layers once, and keeps what they hand to the top one."""
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    hidden = torch.zeros(len(texts), TOKENS, model.config.hidden_size)
    mask = torch.zeros(len(texts), TOKENS, dtype=torch.bool)
    # Questions of like length go together, so that little is spent on padding.
    for rows in np.array_split(np.char.str_len(texts).argsort(), 1 + len(texts) // 64):
        tokens = tokenizer(texts[rows].tolist(), padding=True, truncation=True, max_length=TOKENS)
        tokens = tokens.convert_to_tensors("pt")
        width = tokens.input_ids.shape[1]
        hidden[rows, :width] = model.bert(**tokens, output_hidden_states=True).hidden_states[-2]
        mask[rows, :width] = tokens.attention_mask.bool()
    return TensorDataset(hidden, mask, torch.from_numpy(labels))


def logits(model: nn.Module, hidden: Tensor, mask: Tensor) -> Tensor:
    """The rest of the model. Its head reads the first token alone, so no other's output is computed."""
    layer, first = model.bert.encoder.layer[-1], hidden[:, :1]
    attention = layer.attention.self
    projected = attention.query(first), attention.key(hidden), attention.value(hidden)
    heads = (x.unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2) for x in projected)
    attended = scaled_dot_product_attention(*heads, mask[:, None, None]).transpose(1, 2).flatten(2)
    first = layer.feed_forward_chunk(layer.attention.output(attended, first))
    return model.classifier(model.bert.pooler(first))


def task(model: nn.Module, train: TensorDataset, held_out: TensorDataset) -> gtpd.Task:
    def evaluate(model: nn.Module) -> dict[str, float]:
        hidden, mask, labels = (part.to(model.device) for part in held_out.tensors)
        return {"accuracy": (logits(model, hidden, mask).argmax(dim=1) == labels).float().mean().item()}

    return gtpd.Task(
        model=model,
        batches=DataLoader(train, BATCH_SIZE, shuffle=True, drop_last=True),
        loss=lambda model, batch: cross_entropy(logits(model, *batch[:2]), batch[2]),
        evaluate=evaluate,
        optimizer=lambda parameters: torch.optim.AdamW(parameters, LEARNING_RATE, fused=True),
    )
