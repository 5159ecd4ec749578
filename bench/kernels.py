"""PyTorch's times for the rows of kernels.c: lines of `name seconds`, for its --torch.

All ops are eager, so the chain is five kernels here.
"""

import argparse
import time
from collections.abc import Callable

import torch
from torch import Tensor

Operation = Callable[[Tensor, Tensor, Tensor], Tensor]

WORKLOADS: list[tuple[str, torch.dtype, Operation]] = [
    ("add_f32", torch.float32, lambda a, b, c: a + b),
    ("add_bf16", torch.bfloat16, lambda a, b, c: a + b),
    ("gelu_f32", torch.float32, lambda a, b, c: torch.nn.functional.gelu(a)),
    ("fused_chain_f32", torch.float32, lambda a, b, c: (a * b + c).relu() * 0.5 + a),
    ("sum_all_f32", torch.float32, lambda a, b, c: a.sum()),
    ("sum_rows_f32", torch.float32, lambda a, b, c: a.sum(1)),
    ("sum_columns_f32", torch.float32, lambda a, b, c: a.sum(0)),
    ("pack_half_f32", torch.float32, lambda a, b, c: a[:, : len(a) // 2].reshape(-1)),
    ("pack_transposed_f32", torch.float32, lambda a, b, c: a.T.reshape(-1)),
    ("matmul_f32", torch.float32, lambda a, b, c: a @ b),
    ("matmul_bf16", torch.bfloat16, lambda a, b, c: a @ b),
]
ROUNDS, CALLS = 5, 20


def measure(operation: Operation, operands: list[Tensor]) -> float:
    """Seconds a call, in the best round. The first round only warms up."""
    rounds = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        for _ in range(CALLS):
            operation(*operands)
        if operands[0].is_cuda:
            torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) / CALLS)
    return min(rounds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=8192)
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU")
    arguments = parser.parse_args()
    device = "cpu" if arguments.rehearse else "cuda"
    card = "the CPU" if arguments.rehearse else torch.cuda.get_device_name()
    print(f"# PyTorch {torch.__version__} on {card}")
    torch.manual_seed(1)
    torch.set_float32_matmul_precision("highest")  # no TF32, as in meshten
    shape = (arguments.side, arguments.side)
    for name, dtype, operation in WORKLOADS:
        operands = [torch.randn(shape, dtype=dtype, device=device) for _ in range(3)]
        print(name, measure(operation, operands))


if __name__ == "__main__":
    main()
