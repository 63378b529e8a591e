"""The command ``verify``."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import active_children, get_context
from signal import SIG_IGN, SIGINT, signal
from typing import Any

from factfold.ir import UsageError, read_text
from factfold.rewrite import (
    RuleAudit,
    RuleEntry,
    RuleVerdict,
    read_entries,
    verdicts_on,
    with_progress,
)

from .output import Exit, complain, point_for_json, show

_RULES_A_WORKER = 100  # Starting a process costs as much as deciding some dozens.


def verify_command(options: Namespace) -> Exit:
    text = options.rule if options.file is None else read_text(options.file)
    entries = read_entries(text, options.types, options.only, options.file or "<text>")
    rules = tuple(entry.rule for entry in entries if entry.rule)
    jobs = options.jobs
    if jobs is None:
        jobs = max(1, min(os.cpu_count() or 1, len(rules) // _RULES_A_WORKER))
    elif jobs < 1:
        raise UsageError(f"--jobs must be 1 or more, not {jobs}")
    results, verdicts = [], []
    try:
        with _workers(jobs) as pool:
            found = verdicts_on(
                rules, pool, options.wrapping, options.real_algebra, options.time_limit
            )
            has_bar = sys.stderr.isatty() and (options.json or not sys.stdout.isatty())
            pending = iter(with_progress(found, "verify", len(rules), has_bar))
            for entry in entries:
                if entry.rule is None:
                    complain(entry.fault)
                    results.append({"line": entry.line, "status": "error", "error": entry.fault})
                    continue
                verdicts.append(verdict := next(pending))
                results.append(_fields(entry, verdict))
                if not options.json:
                    print(f"{entry.rule.name}\t{verdict.summary}")
    finally:  # After Ctrl-C, too, the answers so far are not lost.
        if results:
            _summarize(RuleAudit(tuple(verdicts)), results, options.json)
    if len(rules) < len(entries):
        return Exit.BAD_INPUT
    return Exit.SUCCESS if all(verdicts) else Exit.NOT_FOUND


@contextmanager
def _workers(jobs: int) -> Iterator[Executor | None]:
    if jobs == 1:
        yield None
        return
    others = set(active_children())
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), signal, (SIGINT, SIG_IGN))
    try:
        yield pool
    except BaseException:
        for worker in set(active_children()) - others:  # Waiting for their proofs could take long.
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _fields(entry: RuleEntry, verdict: RuleVerdict) -> dict[str, object]:
    return {
        "line": entry.line,
        "id": verdict.rule.name,
        "rule": str(verdict.rule),
        "status": verdict.status,
        "counterexample": point_for_json(verdict.counterexample),
        "every_width": verdict.every_width,
        "types": {
            str(sort): {
                "status": proof.status,
                "reason": proof.reason,
                "counterexample": point_for_json(proof.counterexample),
            }
            for sort, proof in verdict.proofs.items()
        },
    }


def _summarize(audit: RuleAudit, results: list[dict[str, object]], as_json: bool) -> None:
    counts: dict[str, int] = dict(audit.counts.items())
    if len(results) > len(audit):
        counts["error"] = len(results) - len(audit)
    by_type = {str(sort): tally for sort, tally in audit.counts_by_sort.items()}
    tallies: dict[str, Mapping[Any, int]]
    tallies = {f"{name}: ": tally for name, tally in by_type.items() if len(by_type) > 1}
    tallies[""] = counts
    lines = [
        f"# {label}{', '.join(f'{count} {status}' for status, count in tally.items() if count)}"
        for label, tally in tallies.items()
    ]
    show(as_json, "\n".join(lines), {"results": results, "counts": counts, "types": by_type})
