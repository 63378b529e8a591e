"""Variables, substitution and the scopes of ``let``."""

from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Any

from ..errors import SortError
from .ops import Op
from .term import Operand, Term, const, let, rebuild, var
from .walk import fold, postorder

_VISIT, _BUILD, _ENTER, _LEAVE = range(4)


def free_variables(*terms: Term) -> dict[str, Term]:
    """Return the variables on which the terms depend, by name, in order of appearance."""
    found: dict[str, Term] = {}
    for term in postorder(*map(inline_lets, terms)):
        if term.op is Op.VAR and found.setdefault(term.payload, term) is not term:
            raise SortError(
                f"{term.payload!r} is both {found[term.payload].sort} and {term.sort}: "
                "a name has one type, so rename one of them or cast it"
            )
    return found


def inline_lets(term: Term) -> Term:
    """Replace each ``let`` variable by its value. Sharing keeps the result small."""
    return _replace_in_scopes(term, {}, None) if term.has_let else term


def substitute(term: Term, replacements: Mapping[Any, Operand]) -> Term:
    """Replace free variables, or whole subterms, all at once. Keys are names or terms.

    A ``let`` hides the variable that it binds, and is renamed where it would capture another.

    >>> from factfold.ir import parse
    >>> print(substitute(parse("x + (let x = x*2 in x)"), {"x": 3}))
    (3 + (let x = (3*2) in x))
    """
    by_term = _by_term(term, replacements)
    if not term.has_let or any(key.op is not Op.VAR for key in by_term):
        return fold(
            inline_lets(term), lambda t, args: by_term[t] if t in by_term else rebuild(t, args)
        )
    at_risk = {t.payload for t in postorder(*by_term.values()) if t.op is Op.VAR}
    taken = at_risk | {t.payload for t in postorder(term) if t.op in (Op.VAR, Op.LET)}
    suffixes = count(1)

    def binder_for(name: str) -> str:
        if name not in at_risk:
            return name
        return next(fresh for n in suffixes if (fresh := f"{name}${n}") not in taken)

    return _replace_in_scopes(term, by_term, binder_for)


def _by_term(term: Term, replacements: Mapping[Any, Operand]) -> dict[Term, Term]:
    pairs = [(key, value) for key, value in replacements.items() if isinstance(key, Term)]
    if len(pairs) < len(replacements):
        variables = free_variables(term).items()
        pairs += [(key, replacements[name]) for name, key in variables if name in replacements]
    by_term = {}
    for key, value in pairs:
        by_term[key] = value if isinstance(value, Term) else const(value, key.sort)
        if by_term[key].sort is not key.sort:
            raise SortError(
                f"cannot replace {key!r}, which is {key.sort}, by {by_term[key].sort}: cast it"
            )
    return by_term


def _replace_in_scopes(
    root: Term, bindings: dict[Term, Term], binder_for: Callable[[str], str] | None
) -> Term:
    """Apply ``bindings``; keep each ``let`` under ``binder_for(name)``, or inline it if None."""
    done: dict[Term, Term] = {}
    outer: list[tuple[dict[Term, Term], Term, Term]] = []
    stack = [(_VISIT, root)]
    while stack:
        action, term = stack.pop()
        if action == _VISIT:
            if term in done:
                continue
            if term.op is Op.LET:
                stack += [(_ENTER, term), (_VISIT, term.args[0])]
            elif term.has_let or term.variable_sort_count:
                stack += [(_BUILD, term), *((_VISIT, arg) for arg in term.args)]
            else:
                done[term] = term
        elif action == _BUILD:
            leaf = bindings.get(term)
            done[term] = rebuild(term, [done[arg] for arg in term.args]) if leaf is None else leaf
        elif action == _ENTER:
            value = done[term.args[0]]
            bound = var(term.payload, value.sort)
            outer.append((done, bound, bindings.get(bound, bound)))
            bindings[bound] = var(binder_for(term.payload), value.sort) if binder_for else value
            done = {}  # A node shared with the outside may mean something else in here.
            stack += [(_LEAVE, term), (_VISIT, term.args[1])]
        else:
            body = done[term.args[1]]
            done, bound, hidden = outer.pop()
            if binder_for:
                body = let(bindings[bound].payload, done[term.args[0]], body)
            done[term], bindings[bound] = body, hidden
    return done[root]


def conjuncts(facts: Iterable[Term]) -> tuple[Term, ...]:
    """Return the facts with each conjunction taken apart, each once, and without ``true``."""
    seen: dict[Term, None] = {}
    pending = [inline_lets(fact) for fact in facts][::-1]
    while pending:
        if (fact := pending.pop()) not in seen:
            seen[fact] = None
            pending += reversed(fact.args) if fact.op is Op.AND else ()
    return tuple(fact for fact in seen if fact.op is not Op.AND and fact.payload is not True)
