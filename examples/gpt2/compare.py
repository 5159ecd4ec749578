"""Compares the gpt2 example with Hugging Face's GPT-2 on PyTorch: logits, greedy tokens and losses.

    python compare.py MODEL_DIR TOKEN_FILE mpirun -np 2 build/bin/gpt2 --mesh tp=2

Needs `pip install torch transformers`. Exits with 1 if they differ.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import GPT2LMHeadModel

BATCH, SEQUENCE, STEPS, RATE = 4, 64, 10, 1e-4
PROMPT_TOKENS, SAMPLED_TOKENS = 8, 64
TOLERANCE = 1e-3


@dataclass
class Outcome:
    """The logits and tokens are those of the weights as they were loaded."""

    logits: torch.Tensor
    tokens: list[int]
    losses: list[float]


def run_example(command: list[str], model: Path, data: Path) -> Outcome:
    def run(*flags: object) -> str:
        common = [data, "--model", model, "--batch", BATCH, "--sequence", SEQUENCE]
        words = command + [str(word) for word in (*common, *flags)]
        return subprocess.check_output(words, text=True, errors="replace")

    with tempfile.TemporaryDirectory() as dump:
        sampling = ["--sample", SAMPLED_TOKENS, "--temperature", 0]
        print(run("--steps", 0, "--dump", dump, *sampling))
        logits = torch.from_numpy(np.load(f"{dump}/logits.npy"))
        tokens = np.load(f"{dump}/sample.npy")[0].tolist()
    log = run("--steps", STEPS, "--learning-rate", RATE, "--warmup", 0)
    print(log)
    return Outcome(logits, tokens, [float(x) for x in re.findall(r"loss (\S+)", log)])


def batch_at(data: torch.Tensor, number: int) -> tuple[torch.Tensor, torch.Tensor]:
    size = BATCH * SEQUENCE
    first = number % ((len(data) - 1) // size) * size
    tokens = data[first : first + size + 1]
    return tokens[:-1].view(BATCH, SEQUENCE), tokens[1:]


def train(model: torch.nn.Module, data: torch.Tensor) -> list[float]:
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.dim() == 2], "weight_decay": 0.1},
        {"params": [p for p in parameters if p.dim() != 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, betas=(0.9, 0.95))
    losses = []
    for step in range(STEPS):
        tokens, targets = batch_at(data, step)
        logits = model(tokens).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, targets)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def load(folder: Path) -> torch.nn.Module:
    model: torch.nn.Module = GPT2LMHeadModel.from_pretrained(folder)
    return model.eval()  # no dropout


def read(path: Path) -> torch.Tensor:
    return torch.from_numpy(np.fromfile(path, dtype="<u2").astype(np.int64))


def run_pytorch(folder: Path, path: Path) -> Outcome:
    model, data = load(folder), read(path)
    with torch.no_grad():
        logits = model(batch_at(data, 0)[0]).logits
        tokens = data[:PROMPT_TOKENS].tolist()
        for _ in range(SAMPLED_TOKENS):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return Outcome(logits, tokens, train(model, data))


def exact_logits(folder: Path, path: Path) -> torch.Tensor:
    """In f64, to show how much of a difference is each side's own rounding."""
    with torch.no_grad():
        logits: torch.Tensor = load(folder).double()(batch_at(read(path), 0)[0]).logits
    return logits


def report(ours: Outcome, theirs: Outcome, exact: torch.Tensor) -> bool:
    print("step     meshten     PyTorch")
    for step, (a, b) in enumerate(zip(ours.losses, theirs.losses, strict=True)):
        print(f"{step + 1:4}  {a:10.6f}  {b:10.6f}")
    loss_error = float(np.abs(np.subtract(ours.losses, theirs.losses)).max())
    logit_error = float((ours.logits - theirs.logits).abs().max())
    same_tokens = ours.tokens == theirs.tokens
    print(f"Largest difference of a loss: {loss_error:.1e}")
    print(f"Largest difference of a logit: {logit_error:.1e}")
    for name, outcome in ("meshten", ours), ("PyTorch", theirs):
        print(f"  {name} from f64: {float((outcome.logits - exact).abs().max()):.1e}")
    print(f"Largest magnitude of a logit: {float(theirs.logits.abs().max()):.0f}")
    print(f"Greedy tokens: {'the same' if same_tokens else 'DIFFERENT'}")
    return loss_error <= TOLERANCE and logit_error <= TOLERANCE and same_tokens


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokens", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("the command that starts gpt2 must follow")
    files = arguments.model, arguments.tokens
    ours = run_example(arguments.command, *files)
    return 0 if report(ours, run_pytorch(*files), exact_logits(*files)) else 1


if __name__ == "__main__":
    sys.exit(main())
