"""The commands that take whole programs: demo, specialize, check, plan and pack."""

import json
import os
import re
from argparse import Namespace
from pathlib import Path

from factfold.ir import FileError, UsageError, load_funcs, load_graph, save_funcs, write_text
from factfold.rewrite import explain_specializations, plan
from factfold.solver import check_statement, load_buffers, pack

from .output import Exit, show


def demo(options: Namespace) -> Exit:
    from ..demo.stages import run_demo

    report = run_demo()
    show(options.json, report, report.as_dict())
    return Exit.SUCCESS if report.results_equal else Exit.NOT_FOUND


def specialize(options: Namespace) -> Exit:
    _check_writable(options.output)
    report = explain_specializations(load_funcs(options.file), options.given)
    if options.output:
        save_funcs(report.after, options.output)
    texts = {name: str(func) for name, func in report.after.items()}
    notes = "\n".join(f"# {change}" for change in report.changes or ["nothing changed"])
    changes = [
        {"kind": c.kind, "where": c.where, "what": c.what, "facts": list(map(str, c.facts))}
        for c in report.changes
    ]
    show(options.json, "\n\n".join([*texts.values(), notes]), {"funcs": texts, "changes": changes})
    return Exit.SUCCESS


def check_command(options: Namespace) -> Exit:
    report = check_statement(Path(options.file), options.given, work_limit=options.work_limit)
    show(options.json, report, report.as_dict())
    return Exit.SUCCESS if report else Exit.NOT_FOUND


def plan_command(options: Namespace) -> Exit:
    _check_writable(options.output, options.schedule)
    found = plan(
        load_graph(options.graph),
        options.budget,
        keep_order=options.keep_order,
        time_limit=options.time_limit,
        work_limit=options.work_limit,
        seed=options.seed,
        method=options.method,
        backend=options.backend,
        keep=options.keep,
        discard=options.discard,
        max_runs=options.max_runs,
        shape=dict(map(_symbol_value, options.shape)),
        arena=options.arena,
        tile=options.tile,
    )
    if options.output:
        found.save(options.output)
    if options.schedule:
        write_text(options.schedule, json.dumps(found.schedule) + "\n")
    names = ["budget", "peak", "unplanned_peak", "overhead", "lower_bound", "gap", "optimal"]
    fields = {name: getattr(found, name) for name in [*names, "stop_reason", "schedule"]}
    fields |= {"tiling": found.tiling.encode()} if found.tiling else {}
    show(options.json, f"{found}\n  schedule: {' '.join(found.schedule)}", fields)
    return Exit.SUCCESS


def pack_command(options: Namespace) -> Exit:
    _check_writable(options.output)
    placement = pack(
        load_buffers(options.buffers),
        options.capacity,
        alignment=options.alignment,
        time_limit=options.time_limit,
        work_limit=options.work_limit,
        seed=options.seed,
    )
    if options.output:
        placement.save(options.output)
    offsets = {str(buffer.id): placement.offsets[buffer.id] for buffer in placement.buffers}
    rows = [] if options.output else [f"{name}\t{offset}" for name, offset in offsets.items()]
    fields = {"capacity": placement.capacity, "height": placement.height, "load": placement.load}
    show(options.json, "\n".join([str(placement), *rows]), fields | {"offsets": offsets})
    return Exit.SUCCESS


def _symbol_value(assignment: str) -> tuple[str, int]:
    match = re.fullmatch(r"\s*(.+?)\s*=\s*(-?[0-9]{1,19})\s*", assignment)
    if match is None:
        raise UsageError(
            f"--shape takes a name and a whole number, as in seq=128, not {assignment!r}"
        )
    return match[1], int(match[2])


def _check_writable(*paths: str | None) -> None:
    """Refuse before a long search, not after it."""
    for path in map(Path, filter(None, paths)):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise FileError(
                f"{path}: cannot write it: name a file in a folder that exists and is writable"
            )
