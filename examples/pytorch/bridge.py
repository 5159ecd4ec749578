"""Passes tensors between meshten and any Python library that speaks DLPack, through ctypes and on the CPU."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p, py_object
from typing import Any

READ, WRITE = 0, 1  # mten_access
DL_CPU = 1

# A capsule keeps a pointer to its name, so these must last. The key says whether the struct is versioned.
FRESH = {False: b"dltensor", True: b"dltensor_versioned"}
USED = {False: b"used_dltensor", True: b"used_dltensor_versioned"}

capsule_new = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
capsule_rename = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))


class Shape(ctypes.Structure):
    _fields_ = (("ndim", c_int), ("length", c_int64 * 8))


class Placement(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("kind", "reduce", "dim", "order", "length_count")),
        ("lengths", c_void_p),
    )


class Placements(ctypes.Structure):
    _fields_ = (("count", c_int), ("axis", Placement * 8))


# The result and then the arguments of each call that is used.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "context_create": (c_void_p, c_void_p),
    "context_destroy": (None, c_void_p),
    "context_rank": (c_int, c_void_p),
    "context_size": (c_int, c_void_p),
    "last_error": (c_char_p, c_void_p),
    "sync": (c_int, c_void_p),
    "mesh_parse": (c_void_p, c_void_p, c_char_p),
    "dtype_parse": (c_int, c_char_p),
    "placements_parse": (c_int, c_void_p, c_char_p, POINTER(Placements)),
    "from_dlpack": (c_void_p, c_void_p, c_int, Shape, Placements, c_void_p),
    "from_dlpack_versioned": (c_void_p, c_void_p, c_int, Shape, Placements, c_void_p),
    "to_dlpack": (c_void_p, c_void_p, c_int),
    "to_dlpack_versioned": (c_void_p, c_void_p, c_int),
    "tensor_release": (None, c_void_p),
    "redistribute": (c_void_p, c_void_p, c_void_p, Placements),
    "matmul": (c_void_p, c_void_p, c_void_p),
    "add_": (c_int, c_void_p, c_void_p),
}


class Meshten:
    """A context, with a mesh of one axis over all ranks. A tensor is the address of its handle."""

    def __init__(self, library: str) -> None:
        # Open MPI's plug-ins need its symbols to be global.
        self.c = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(self.c, f"mten_{name}")
            function.restype, function.argtypes = result, arguments
        self.context: int | None = None
        self.context = self.handle(self.c.mten_context_create(None))
        self.mesh = self.handle(self.c.mten_mesh_parse(self.context, b"-1"))
        self.rank: int = self.c.mten_context_rank(self.context)
        self.size: int = self.c.mten_context_size(self.context)

    def close(self) -> None:
        self.c.mten_context_destroy(self.context)

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.c.mten_last_error(self.context).decode())

    def handle(self, result: int | None) -> int:
        self.check(result is None)
        return result or 0

    def placements(self, text: str) -> Placements:
        parsed = Placements()
        self.check(self.c.mten_placements_parse(self.context, text.encode(), parsed))
        return parsed

    def from_dlpack(
        self, part: Any, dtype: str, shape: Sequence[int], placements: str, versioned: bool = True
    ) -> int:
        """Collective. `part` is this rank's box of a tensor of that shape."""
        layout = Shape(len(shape), tuple(shape)), self.placements(placements)
        capsule = part.__dlpack__(max_version=(1, 0)) if versioned else part.__dlpack__()
        pointer = capsule_pointer(capsule, FRESH[versioned])
        capsule_rename(capsule, USED[versioned])  # meshten calls the deleter, even if the import fails
        call = self.c.mten_from_dlpack_versioned if versioned else self.c.mten_from_dlpack
        return self.handle(call(self.mesh, self.c.mten_dtype_parse(dtype.encode()), *layout, pointer))


class Part:
    """This rank's part of a tensor, for torch.from_dlpack and its like."""

    def __init__(self, meshten: Meshten, tensor: int, access: int) -> None:
        self.meshten, self.tensor, self.access = meshten, tensor, access

    def __dlpack_device__(self) -> tuple[int, int]:
        return DL_CPU, 0

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **_: object) -> object:
        """The capsule has no destructor, so one that nobody consumes leaks the part."""
        versioned = max_version is not None and max_version >= (1, 0)
        call = self.meshten.c.mten_to_dlpack_versioned if versioned else self.meshten.c.mten_to_dlpack
        return capsule_new(self.meshten.handle(call(self.tensor, self.access)), FRESH[versioned], None)
