"""Writes the .npy files of this folder with NumPy. The tests read the files and do not run this."""

import pathlib

import numpy as np

folder = pathlib.Path(__file__).parent


def save(name, array, version=None):
    with open(folder / f"{name}.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)


counts = np.arange(30).reshape(2, 3, 5)
for name, code in {
    "f64": "f8",
    "f32": "f4",
    "f16": "f2",
    "i64": "i8",
    "i32": "i4",
    "i16": "i2",
    "i8": "i1",
    "u8": "u1",
    "bool": "?",
}.items():
    save(name, counts.astype(code))
save("version-2", counts.astype("f4"), (2, 0))
save("version-3", counts.astype("f4"), (3, 0))
save("big-endian", counts.astype(">f8"))
save("fortran", np.asfortranarray(counts.astype("f4")))
save("big-endian-fortran", np.asfortranarray(counts.astype(">i2")))
save("0-d", np.array(0, "f4"))
save("vector", np.arange(7, dtype="i4"))
save("empty", np.zeros((3, 0), "f4"))

# Small integers, so that the product is exact in any order.
random = np.random.default_rng(1)
a, b = (random.integers(-4, 5, shape).astype("f4") for shape in [(5, 7), (2, 7)])
save("a", a)
save("b", b.T)
save("a-times-b", a @ b.T)
