"""Fine-tunes MiniLM's top layer and a new head, to tell which of 77 things a bank's customer wants.

The saved weights are those of the whole model: load them into `classifier()`, and call it on tokenised text.
"""

import csv
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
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
    frozen = deepcopy(model.bert.encoder)
    del frozen.layer[-1]
    hidden = torch.zeros(len(texts), TOKENS, model.config.hidden_size)
    mask = torch.zeros(len(texts), TOKENS, dtype=torch.bool)
    tokens = tokenizer(texts.tolist(), truncation=True, max_length=TOKENS).input_ids
    lengths = np.array(list(map(len, tokens)))
    # Questions of one length go together, so that nothing is spent on padding.
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, -(-len(rows) // 64)):
            states = model.bert.embeddings(torch.tensor([tokens[row] for row in batch]))
            hidden[batch, :length], mask[batch, :length] = frozen(states).last_hidden_state, True
    return TensorDataset(hidden, mask, torch.from_numpy(labels))


def logits(model: nn.Module, hidden: Tensor, mask: Tensor) -> Tensor:
    """The rest of the model. Its head reads the first token alone, so no other's output is computed."""
    layer, first = model.bert.encoder.layer[-1], hidden[:, :1]
    attention = layer.attention.self
    heads = (attention.num_attention_heads, attention.attention_head_size)
    keys, values = (linear.weight.unflatten(0, heads) for linear in (attention.key, attention.value))
    # With one query, it is far cheaper to take it to the tokens than to give each a key and a value.
    query = torch.einsum("bhk,hkd->bhd", attention.query(first[:, 0]).unflatten(1, heads), keys)
    scores = (query @ hidden.mT / heads[1] ** 0.5).masked_fill(~mask[:, None], -torch.inf)
    attended = torch.einsum("bhd,hkd->bhk", scores.softmax(dim=2) @ hidden, values)
    attended = attended.flatten(1)[:, None] + attention.value.bias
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
