"""Checks and converts SavedModels of TensorFlow 2.8 and older, and inspects tree models."""

import argparse
import dataclasses
import json
import signal
import sys
import warnings
from collections.abc import Sequence

import tensorflow as tf

from tf_custom_ops import saved_model, trees
from tf_custom_ops._base import Json


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tf_custom_ops", description=__doc__)
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument(
        "--tags",
        type=lambda text: text.split(","),
        help="take only the graph with these tags, such as serve or serve,gpu",
    )
    options.add_argument("--json", action="store_true", help="print the report as a JSON object")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser(
        "check",
        parents=[options],
        help="say which ops a model needs and whether it loads",
        epilog="Exit status: 0 if every op has a kernel and the model loads with its trees, "
        "1 if not, 2 if files are missing or damaged.",
    )
    command.add_argument("model", metavar="MODEL_DIR", help="a path or a URL")
    command = commands.add_parser(
        "inspect",
        parents=[options],
        help="print a tree model's inputs, size and importances",
        epilog="Exit status: 0 if the trees were read, 2 if not.",
    )
    command.add_argument(
        "model",
        metavar="MODEL",
        help="the path or URL of an export, of XGBoost's JSON file or of LightGBM's text file",
    )
    command.add_argument("--tree", type=int, metavar="N", help="also print tree N, counted from 0")
    command = commands.add_parser(
        "convert",
        parents=[options],
        help="write a copy of a model that needs no plugin",
        epilog="Exit status: 0 if DST was written, 2 if not.",
    )
    command.add_argument("src", metavar="SRC", help="the model's path or URL; it is only read")
    command.add_argument("dst", metavar="DST", help="a folder that does not exist yet")
    command.add_argument(
        "--inputs",
        metavar="ROWS.npz",
        help="also compare the result with the source on these rows, an array for each input",
    )
    return parser


def _report(arguments: argparse.Namespace) -> tuple[str, Json]:
    """Runs the command. Returns its report as text and as a JSON object."""
    if arguments.command == "check":
        return saved_model.check(arguments.model, arguments.tags)
    if arguments.command == "inspect":
        return trees.inspect(arguments.model, arguments.tags, arguments.tree)
    conversion = saved_model.convert(
        arguments.src, arguments.dst, arguments.tags, inputs=arguments.inputs
    )
    fields = {"ok": True, "dst": arguments.dst, **dataclasses.asdict(conversion)}
    return f"Wrote {arguments.dst}.\n{conversion}", fields


def _run(command_line: Sequence[str]) -> int:
    arguments = _parser().parse_args(command_line)
    try:
        text, fields = _report(arguments)
        status = 0 if fields["ok"] else 1
    except (OSError, TypeError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        status, text, fields = 2, "", {"ok": False, "error": str(error)}
    if arguments.json:
        print(json.dumps(fields, ensure_ascii=False, indent=2))
    elif text:
        print(text)
    return status


if __name__ == "__main__":
    # The report says all that the warnings would.
    warnings.simplefilter("ignore")
    tf.get_logger().setLevel("ERROR")
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # SystemExit runs the cleanup that removes a half-written model.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(_run(sys.argv[1:]))
