"""Plants changes in a copy of the headers: the ABI check names each that breaks programs, and passes the rest."""

import re
import shutil
import tempfile
import unittest
from pathlib import Path

import abi


def append(struct: str, field: str = "int64_t planted;") -> tuple[str, str]:
    return rf"(?=\}} {struct};)", field


NEW_OPTION = append("mten_adamw_options")
SWAPPED_OPTIONS = ("double beta1, beta2;", "double beta2, beta1;")

# What the report must name, then the edits, as (pattern, replacement).
BREAKING = {
    "a removed function": ("mten_sync", (r"MTEN_API mten_status mten_sync\(.*", "")),
    "an argument's type": ("mten_context_set_strict", (r"bool strict\)", "int strict)")),
    "a new argument": ("mten_sync", (r"(mten_sync\(mten_context \*context)", r"\1, int planted")),
    "a result's type": ("mten_context_rank", ("int mten_context_rank", "int64_t mten_context_rank")),
    "a callback's type": ("released", (r"\(\*released\)\(int64_t", "(*released)(int")),
    "reordered options": ("beta1", SWAPPED_OPTIONS),
    "reordered options behind a new one": ("beta1", SWAPPED_OPTIONS, NEW_OPTION),
    "an inserted option": ("planted", ("double eps;", "double planted, eps;")),
    "a renamed option": ("nesterov", ("bool nesterov;", "bool planted;")),
    "a removed option": ("nesterov", ("bool nesterov;", "")),
    "an option in trailing padding": ("planted", append("mten_sgd_options", "bool planted;")),
    "a grown struct that is passed by value": ("planted", append("mten_scope")),
    "a grown struct that the caller allocates": ("planted", append("mten_view")),
    "a grown struct that is lent in arrays": ("planted", append("mten_op_value")),
    "a grown struct inside one that may grow": (
        "mten_attribute",
        append("mten_attribute"),
        append("mten_op_event"),
    ),
    "an enumerator's value": ("MTEN_BOOL", ("MTEN_BOOL = 10", "MTEN_PLANTED = 10, MTEN_BOOL = 11")),
    "a removed enumerator": ("MTEN_AVG", ("MTEN_AVG = 1,", "")),
    "a constant": ("MTEN_IGNORE_TARGET", ("MTEN_IGNORE_TARGET = -100", "MTEN_IGNORE_TARGET = -1")),
    "a limit": ("MTEN_MAX_ARGUMENTS", ("MTEN_MAX_ARGUMENTS 32", "MTEN_MAX_ARGUMENTS 16")),
}

ALLOWED = [
    (r"(?=MTEN_API mten_status mten_sync\()", "MTEN_API void mten_planted(struct mten_context *context);\n"),
    ("MTEN_BOOL = 10", "MTEN_BOOL = 10, MTEN_PLANTED = 1000"),
    ("(?=#define MTEN_MAX_AXES)", "#define MTEN_MAX_PLANTED 4\n"),
    NEW_OPTION,
    append("mten_sgd_options"),
    *(append(struct) for struct in abi.LENT_STRUCTS),
]


class Planted(unittest.TestCase):
    def report(self, edits: list[tuple[str, str]]) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            include = shutil.copytree(abi.ROOT / "include", Path(scratch) / "include")
            for pattern, replacement in edits:
                (header,) = (
                    path for path in include.glob("meshten/*.h") if re.search(pattern, path.read_text())
                )
                header.write_text(re.sub(pattern, replacement, header.read_text(), count=1))
            return abi.incompatibilities(abi.describe(include, Path(scratch)), Path(scratch))

    def test_breaking_changes_are_named(self) -> None:
        for change, (name, *edits) in BREAKING.items():
            with self.subTest(change):
                self.assertIn(name, self.report(edits))

    def test_growth_passes(self) -> None:
        self.assertEqual(self.report(ALLOWED), "")


if __name__ == "__main__":
    unittest.main()
