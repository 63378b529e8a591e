"""Arguments, and turning errors into messages and exit statuses."""

import argparse
import contextlib
import io
import sys
import warnings
from collections.abc import Callable, Sequence

from factfold.ir import FactfoldError, NotFoundError

from . import expressions, programs, rules
from .output import Exit, complain


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = sys.argv[1:] if arguments is None else arguments
    # argparse would take an expression such as -1/y for an option; a leading space stops that.
    words = [f" {w}" if w[:1] == "-" and w[:2] != "--" and w != "-h" else w for w in words]
    options = _parser().parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_where, **_more: complain(message)
            status: Exit = options.run(options)
        sys.stdout.flush()
    except FactfoldError as error:
        complain(error)
        return Exit.NOT_FOUND if isinstance(error, NotFoundError) else Exit.BAD_INPUT
    except KeyboardInterrupt:
        complain("interrupted")
        return Exit.INTERRUPTED
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.close()
        return Exit.NOT_FOUND
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="factfold",
        description="A rewriting engine in which every step is proved.",
        epilog="Exit status: 0 for success; 1 for a claim not proved, or no plan or placement "
        "found; 2 for bad input.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], Exit], purpose: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        subparser.set_defaults(run=run)
        return subparser

    command("demo", programs.demo, "take one training step through every stage")
    _prove_options(command("prove", expressions.prove_command, "prove or refute claims"))
    _simplify_options(command("simplify", expressions.simplify_command, "simplify expressions"))
    _verify_options(command("verify", rules.verify_command, "prove or refute rewrite rules"))
    _specialize_options(
        command("specialize", programs.specialize, "simplify Funcs' specializations")
    )
    _check_options(
        command("check", programs.check_command, "prove a Halide statement's accesses in bounds")
    )
    _plan_options(command("plan", programs.plan_command, "fit a graph into a memory budget"))
    _pack_options(command("pack", programs.pack_command, "give buffers offsets in one arena"))
    return parser


def _given_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--given",
        action="append",
        default=[],
        metavar="FACT",
        help="a fact to assume; may be repeated",
    )


def _expression_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("expression", nargs="?", help="in Halide's syntax, such as 'x/4 <= x'")
    source.add_argument(
        "--file",
        help="one expression a line, or a table with the columns expression, [id] and [given]",
    )
    _given_option(parser)
    parser.add_argument("--time-limit", type=float, metavar="S", help="seconds for each expression")


def _prove_options(parser: argparse.ArgumentParser) -> None:
    _expression_options(parser)
    parser.add_argument("--check", action="store_true", help="have Z3 confirm the cheap tiers")
    parser.add_argument("--wrapping", action="store_true", help="let int32 and int64 wrap too")
    parser.add_argument("--real-algebra", action="store_true", help="treat floats as real numbers")
    parser.add_argument("--work-limit", type=int, metavar="N", help="Z3's work for each claim")


def _simplify_options(parser: argparse.ArgumentParser) -> None:
    _expression_options(parser)
    parser.add_argument("--effort", choices=["fast", "normal", "thorough"], default="normal")
    parser.add_argument("--explain", action="store_true", help="show each step and its reason")
    parser.add_argument("--wrapping", action="store_true", help="keep machine arithmetic's values")


def _verify_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("rule", nargs="?", help="such as 'halves: x/2*2 => x if x %% 2 == 0'")
    source.add_argument(
        "--file",
        help="one rule a line, or a table with the columns pattern, result, [id], [guard], [types]",
    )
    parser.add_argument(
        "--types", default="", help="the types of each rule that lists none, such as int32,uint8"
    )
    parser.add_argument("--only", default="", metavar="TYPES", help="leave out the other types")
    parser.add_argument("--wrapping", action="store_true", help="let int32 and int64 wrap too")
    parser.add_argument("--real-algebra", action="store_true", help="treat floats as real numbers")
    parser.add_argument("--time-limit", type=float, metavar="S", help="seconds for a rule's type")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="processes; by default one a core for a large file"
    )


def _specialize_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="Funcs in their text form")
    _given_option(parser)
    parser.add_argument("--output", metavar="FILE", help="save the simplified Funcs")


def _check_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a lowered or conceptual statement, as Halide prints it")
    _given_option(parser)
    parser.add_argument("--work-limit", type=int, metavar="N", help="Z3's work for each question")


def _search_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--time-limit", type=float, metavar="S", help="seconds to search for")
    parser.add_argument(
        "--work-limit", type=int, metavar="N", help="search steps; repeatable with --seed"
    )
    parser.add_argument("--seed", type=int, default=0)


def _plan_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", help="a graph's JSON file")
    parser.add_argument(
        "--budget", help="bytes, 2GiB or 80%%; by default the smallest peak is sought"
    )
    parser.add_argument("--keep-order", action="store_true", help="keep the order of first runs")
    parser.add_argument("--method", choices=["default", "solver", "sublinear"], default="default")
    parser.add_argument("--backend", choices=["auto", "z3", "cpsat", "none"], default="auto")
    parser.add_argument(
        "--keep", action="append", default=[], metavar="NAME", help="a node never to recompute"
    )
    parser.add_argument(
        "--discard", action="append", default=[], metavar="NAME", help="a value never to hold"
    )
    parser.add_argument("--max-runs", type=int, metavar="N", help="how often any node may run")
    parser.add_argument(
        "--shape", action="append", default=[], metavar="NAME=N", help="a size symbol's value"
    )
    parser.add_argument("--arena", action="store_true", help="also fit one buffer of that size")
    parser.add_argument("--tile", action="store_true", help="also split large tensors into tiles")
    _search_options(parser)
    parser.add_argument("--output", metavar="FILE", help="save the plan")
    parser.add_argument(
        "--schedule", metavar="FILE", help="save the schedule alone, as a JSON list of names"
    )


def _pack_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("buffers", help="a CSV file with the columns id, lower, upper and size")
    parser.add_argument("--capacity", help="bytes or 1MiB; by default the lowest height is sought")
    parser.add_argument("--alignment", default="1", help="bytes of which each offset is a multiple")
    _search_options(parser)
    parser.add_argument("--output", metavar="FILE", help="save the CSV with an offset column")
