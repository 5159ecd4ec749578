"""Runs `meshten bench` beside its peers and the limits, in alternating rounds, and prints a Markdown table.

The peers run under this same Python. One that it cannot import is skipped.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import math
import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "bench" / "peers"
COLUMNS = ("meshten", "DTensor", "JAX", "plain MPI", "limit")
RIVALS = ("DTensor", "JAX", "plain MPI")
# The peers are up to five times faster when malloc keeps its pages.
KEEP_PAGES = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.arena_max=1"
HOW_TO_INSTALL = """To get the peers:
    python3 -m venv build/peers && build/peers/bin/pip install torch jax
    make compare PYTHON=build/peers/bin/python"""

Times = dict[str, dict[str, float]]  # case -> column -> microseconds


@dataclass(frozen=True)
class Target:
    """At least `speed` times as fast as each of `rivals`, and at most `slack` times the limit."""

    rivals: tuple[str, ...]
    speed: float = 1.0
    slack: float | None = None


MEMORY_BOUND = Target(RIVALS, slack=1.3)
COMPUTE_BOUND = Target(("DTensor", "JAX"), slack=1.1)
TARGETS = {
    "dispatch": Target(("DTensor",), 25),
    "reduce_small": Target(("plain MPI",)),
    "gather": MEMORY_BOUND,
    "reshard": MEMORY_BOUND,
    "reshard_uneven": Target(("DTensor",), slack=1.3),
    "reduce": MEMORY_BOUND,
    "reduce_scatter": MEMORY_BOUND,
    "matmul_gather": COMPUTE_BOUND,
    "matmul_reduce": COMPUTE_BOUND,
    "chain": Target(("DTensor", "JAX"), slack=1.3),
    "mlp_step": Target(("JAX",), 1.1),
    "gpt2_step": Target(("DTensor",), 2),
}


@dataclass(frozen=True)
class Runner:
    """A program that prints a JSON line for each case. A line's `column` is by default the runner's name."""

    name: str
    command: list[str]
    environment: dict[str, str]


def cpu_field(name: str) -> str:
    found = re.search(rf"^{name}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else "unknown"


def on_two_ranks(cores: list[int], command: list[str]) -> list[str]:
    """Each rank has a core to itself, so MPI need not yield."""
    first, second = (["taskset", "-c", str(core), *command] for core in cores)
    launch = [str(ROOT / "scripts" / "launch"), "1", "--mca", "mpi_yield_when_idle", "0"]
    return [*launch, *first, ":", "-np", "1", *second]


def find_runners(programs: Path, cores: list[int], cases: list[str]) -> list[Runner]:
    bench = [str(programs / "meshten"), "bench", "--json", "--device", "cpu", *cases]
    runners = [
        Runner("meshten", on_two_ranks(cores, bench), {}),
        Runner("limit", on_two_ranks(cores, [str(programs / "bench_floor"), *cases]), {}),
    ]
    for name, module, script in (("JAX", "jax", "jax_bench.py"), ("DTensor", "torch", "dtensor_bench.py")):
        if importlib.util.find_spec(module):
            command = [sys.executable, str(PEERS / script), *cases]
            runners.append(Runner(name, command, {"GLIBC_TUNABLES": KEEP_PAGES}))
        else:
            print(f"Skipping {name}: {sys.executable} has no {module}. {HOW_TO_INSTALL}", file=sys.stderr)
    return runners


def run(runner: Runner, times: Times) -> bool:
    """Keeps the best median of each case."""
    environment = os.environ | runner.environment
    done = subprocess.run(runner.command, env=environment, capture_output=True, text=True, check=False)
    for line in done.stdout.splitlines():
        if line.startswith("{"):
            record = json.loads(line)
            row, column = times[record["case"]], record.get("column", runner.name)
            row[column] = min(row.get(column, math.inf), record["median_us"])
    if done.returncode != 0:
        print(f"{runner.name} ended with status {done.returncode}:\n{done.stderr}", file=sys.stderr)
    return done.returncode == 0


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    scale, unit = (1e6, "s") if microseconds >= 1e6 else (1e3, "ms") if microseconds >= 1e3 else (1, "µs")
    return f"{microseconds / scale:.3g} {unit}"


def judge(target: Target, row: dict[str, float]) -> list[str]:
    """The cells for the two ratios and the verdict."""
    needed = ["meshten", *target.rivals] + (["limit"] if target.slack else [])
    met, speed_cell, limit_cell = True, "", ""
    rivals = [rival for rival in target.rivals if rival in row]
    if "meshten" in row and rivals:
        best = min(rivals, key=row.__getitem__)
        speed = row[best] / row["meshten"]
        met &= speed >= target.speed
        speed_cell = f"{speed:.2f} x {best} ({target.speed:g})"
    if "meshten" in row and "limit" in row and target.slack:
        slack = row["meshten"] / row["limit"]
        met &= slack <= target.slack
        limit_cell = f"{slack:.2f} ({target.slack:g})"
    return [speed_cell, limit_cell, "no" if not met else "yes" if row.keys() >= set(needed) else "unknown"]


def print_table(cases: list[str], times: Times) -> None:
    head = ["case", *COLUMNS, "speed (target)", "time / limit (target)", "met"]
    rows = [
        [case, *(duration(times[case].get(column)) for column in COLUMNS), *judge(TARGETS[case], times[case])]
        for case in cases
    ]
    for row in [head, ["---"] * len(head), *rows]:
        print(f"| {' | '.join(row)} |")


def print_setting(programs: Path, rounds: int) -> None:
    info = subprocess.run([programs / "meshten", "info"], capture_output=True, text=True, check=True).stdout
    print(f"\n- Best median of {rounds} round{'s' * (rounds > 1)}, on two cores of:", end=" ")
    print(f"{cpu_field('model name')} (family {cpu_field('cpu family')}, model {cpu_field('model')})")
    for line in info.splitlines():
        if line.startswith(("BLAS", "SIMD", "MPI")):
            print(f"- {line}")
    if core := os.environ.get("OPENBLAS_CORETYPE"):
        print(f"- OPENBLAS_CORETYPE={core} holds meshten and the limit to that BLAS core, but not the peers")
    for module in ("torch", "jax"):
        if importlib.util.find_spec(module):
            print(f"- {module} {importlib.metadata.version(module)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {' '.join(TARGETS)}")
    arguments = parser.parse_args()
    cases, programs = arguments.cases or list(TARGETS), arguments.build.resolve() / "bin"
    cores = sorted(os.sched_getaffinity(0))[:2]
    if unknown := [case for case in cases if case not in TARGETS]:
        parser.error(f"unknown case {unknown[0]}")
    if arguments.rounds < 1 or len(cores) < 2:
        parser.error("it takes at least one round, and two cores")
    if not (programs / "bench_floor").exists():
        parser.error(f"{programs} has no bench_floor; run `make compare`")
    os.sched_setaffinity(0, cores)

    runners = find_runners(programs, cores, cases)
    times: Times = defaultdict(dict)
    succeeded = True
    for number in range(1, arguments.rounds + 1):
        for runner in runners if number % 2 else reversed(runners):
            print(f"round {number} of {arguments.rounds}: {runner.name}", file=sys.stderr)
            succeeded &= run(runner, times)
    print_table(cases, times)
    print_setting(programs, arguments.rounds)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
