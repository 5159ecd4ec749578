"""Multiplies PyTorch tensors that are sharded over the ranks, with no copy on the way in or out.

scripts/launch 3 python examples/pytorch/main.py build/lib/libmeshten.so
"""

import os
import sys

import torch
from bridge import WRITE, Meshten, Part


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: main.py path/to/libmeshten.so")
    os.environ["MTEN_DEVICE"] = "cpu"
    meshten = Meshten(sys.argv[1])
    torch.manual_seed(0)
    x, w = torch.randn(4 * meshten.size, 8), torch.randn(8, 2 * meshten.size)

    # Each rank gives its rows of x and its columns of w, which are strided views.
    rows = meshten.from_dlpack(x.chunk(meshten.size, 0)[meshten.rank], "f32", x.shape, "S(0)")
    columns = meshten.from_dlpack(w.chunk(meshten.size, 1)[meshten.rank], "f32", w.shape, "S(1)")
    product = meshten.c.mten_matmul(rows, columns)
    whole = meshten.handle(meshten.c.mten_redistribute(product, meshten.mesh, meshten.placements("R")))

    y = torch.from_dlpack(Part(meshten, whole, WRITE))
    meshten.close()  # y keeps its memory
    equal = torch.allclose(y, x @ w, atol=1e-5)
    if meshten.rank == 0:
        print(f"{list(y.shape)} equals the unsharded product: {equal}")
    sys.exit(0 if equal else 1)


if __name__ == "__main__":
    main()
