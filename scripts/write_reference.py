"""Write docs/api.md and docs/rules.md from the code: ``python -m scripts.write_reference``."""

import enum
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import factfold as ff
import factfold.testing

_NOTE = "<!-- Written by `python -m scripts.write_reference`; edit the code, not this page. -->"
_SUBJECTS = {
    "Terms": ("ir.terms",),
    "Proving": ("solver.prover", "solver.verdicts"),
    "Simplifying": ("rewrite.simplifier", "rewrite.indexing", "rewrite.rules"),
    "E-graphs": ("rewrite.egraph", "solver.extraction"),
    "The rule workbench": ("rewrite.workbench",),
    "Specialization": ("ir.funcs", "rewrite.specialization"),
    "Halide statements": ("ir.statements", "solver.accesses"),
    "Graphs": ("ir.graphs",),
    "Aliasing and rewrites": ("solver.alias", "rewrite.passes"),
    "Tensor rules": ("rewrite.tensors", "rewrite.verification"),
    "Parts": ("runtime.parts",),
    "Plans": ("solver.remat", "rewrite.tiling", "runtime.runner", "solver.packing"),
    "Plan trees": ("solver.shapes", "runtime.plan_trees"),
    "Pictures": ("display",),
    "Shared errors": ("ir.errors",),
    "Testing (`factfold.testing`)": ("testing",),
}
# Objects of the other classes come from functions, so their constructors are not public.
_MADE_BY_USERS = {"AliasDb", "Branching", "Buffer", "Effort", "Facts", "Func", "GraphBuilder"}
_MADE_BY_USERS |= {"GraphEditor", "MemoryDAGBuilder", "PlanRunner", "Rewritten", "Rule", "RuleSet"}
_MADE_BY_USERS |= {"Sublinear", "TensorType", "View"}
_MADE_BY_USERS |= {"Analysis", "EGraph", "ExtractionProblem", "Language", "TensorRule"}
_API = """\
# API reference

Every name here is in `factfold`, except under Testing. [`factfold.torch`](pytorch.md) and
[`factfold.halide`](halide.md) have their own pages. These names are the public interface:
whatever is reached only through `factfold.ir`, `factfold.solver` or `factfold.rewrite` may
change. So may the constructor of a class that is listed without arguments. `help(name)` shows
the types and an example."""
_RULES = """\
# Shipped rules

`simplify` always uses these. The tests prove each for every type in its heading, in
the place of int32. `p`, `q` and `r` are booleans, and `c0`, `c1` and `c2` match only constants."""


def pages() -> dict[str, str]:
    """The text of each page, by file name."""
    parts = {"api.md": [_API, *_api()], "rules.md": [_RULES, *_rules()]}
    return {name: "\n\n".join([_NOTE, *texts]) + "\n" for name, texts in parts.items()}


def _api() -> Iterator[str]:
    members = {name: getattr(m, name) for m in (ff, factfold.testing) for name in m.__all__}
    by_subject = {tuple(f"factfold.{s}." for s in v): {} for v in _SUBJECTS.values()}
    for name, member in members.items():
        (prefixes,) = (p for p in by_subject if f"{member.__module__}.".startswith(p))
        by_subject[prefixes][name] = member
    for title, listed in zip(_SUBJECTS, by_subject.values(), strict=True):
        yield f"## {title}"
        for name in sorted(listed, key=lambda name: (name[0].isupper(), name)):
            yield f"### `{name}{_signature(listed[name])}`"
            yield from filter(None, [_prose(listed[name]), "\n".join(_members(listed[name]))])


def _signature(member: object) -> str:
    if inspect.isclass(member) and member.__name__ not in _MADE_BY_USERS:
        return ""
    signature = inspect.signature(member)
    kept = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    text = str(signature.replace(parameters=kept, return_annotation=signature.empty))
    return re.sub(r"<function .*? at \w+>|frozenset\(\{.*?\}\)", "...", text)


def _prose(member: object) -> str:
    return inspect.cleandoc(member.__doc__ or "").partition(">>>")[0].strip().replace("``", "`")


def _members(kind: object) -> Iterator[str]:
    if not inspect.isclass(kind):
        return
    if issubclass(kind, enum.Enum):
        yield ", ".join(f"`{member.name}`" for member in kind)
        return
    own = (base for base in reversed(kind.__mro__) if base.__module__.startswith("factfold"))
    members = {name: member for base in own for name, member in vars(base).items()}
    if fields := [name for name in inspect.get_annotations(kind) if name[0] != "_"]:
        yield f"- Fields: {', '.join(f'`{name}`' for name in fields)}"
    for name, member in sorted(members.items()):
        is_method = inspect.isfunction(member) and name != "renderer"
        if name[0] != "_" and (is_method or isinstance(member, property | cached_property)):
            label = f"- `.{name}{_signature(member) if is_method else ''}`"
            yield ": ".join(filter(None, [label, " ".join(_prose(member).split())]))


def _rules() -> Iterator[str]:
    groups = defaultdict(list)
    for rule in ff.shipped_rules():
        groups[", ".join(map(str, rule.sorts)) or "bool"].append(str(rule))
    for sorts, rules in groups.items():
        yield f"## {sorts}"
        yield "\n".join(["```text", *rules, "```"])
    yield "## Tensors"
    yield "`tensor_rules()` gives these, for [`optimize`](tensor-rules.md). One variant is shown."
    yield "\n".join(["```text", *map(str, ff.tensor_rules()), "```"])


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parents[1] / "docs" / name).write_text(text, encoding="utf-8")
