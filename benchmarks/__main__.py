"""Runs the benchmarks and prints one row for each."""

import argparse
import dataclasses
import importlib
import json
import pkgutil
from pathlib import Path

from benchmarks.harness import RESULTS, Bench, instruction_set

TOPICS = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / "topics")])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", default=TOPICS, help=", ".join(TOPICS))
    parser.add_argument("--rows", default="", help="run only the rows that contain this text")
    arguments = parser.parse_args()
    bench = Bench(arguments.rows)
    print(f"Instruction set: {instruction_set()}")
    for topic in arguments.topics:
        print(f"\n== {topic}", flush=True)
        importlib.import_module(f"benchmarks.topics.{topic}").run(bench)
    bench.close()
    missed = [row for row in bench.comparisons if row.is_missed]
    goals = sum(row.goal is not None for row in bench.comparisons)
    print(f"\n== Goals missed: {len(missed)} of {goals}", *missed, sep="\n")
    RESULTS.write_text(json.dumps([dataclasses.asdict(row) for row in bench.comparisons], indent=1))


if __name__ == "__main__":
    main()
