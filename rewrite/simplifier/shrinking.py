"""Proved shrinking: guess a cheaper subterm from sample values, and keep it if it is proved."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from factfold.ir import Array, Op, Path, Sort, Term, const, postorder
from factfold.solver import draw

from ..egraph.costs import Costs
from ..egraph.explanations import replace_at
from .census import Census
from .guesses import Guesser
from .prover_budget import ProverBudget
from .safety import can_fail, is_partial
from .steps import Replacement

_TRANSPARENT = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX})


class _Site(NamedTuple):
    """One occurrence of a subterm. It matters only where ``conditions`` hold, at ``care``."""

    term: Term
    path: Path
    conditions: tuple[Term, ...]
    care: Array
    parent: "_Site | None"


class _Guess(NamedTuple):
    gain: float
    site: _Site
    new: Term


class Shrinker:
    """Finds proved replacements in terms made of the variables of ``variants`` and the facts."""

    def __init__(
        self,
        variants: Sequence[Term],
        prover: ProverBudget,
        costs: Costs,
        census: Census,
        failures: int,
    ) -> None:
        self._prover = prover
        self._costs = costs
        self._failures_left = failures
        self._census = census
        conditions = prover.premises.about(variants)
        self._known = postorder(*variants, *conditions)
        self._too_hard: set[Term] = set()
        self._refuted: set[tuple[Term, Term]] = set()
        with np.errstate(all="ignore"):
            self._table = draw(variants, conditions, prover.facts)

    def shrink(self, term: Term) -> tuple[Path, Replacement] | None:
        """Return the best replacement that is proved, unless too many guesses fail first."""
        with np.errstate(all="ignore"):
            guesses = self._guesses(term) if len(self._table.salts) else iter(())
            while self._failures_left and not self._prover.expired():
                if (guess := next(guesses, None)) is None:
                    break
                _, site, new = guess
                if site.term in self._too_hard or (site.term, new) in self._refuted:
                    continue
                if not self._agrees(site, self._table[new]):
                    continue
                if not self._prover.admits(site.term, new, afresh=True):
                    self._refuted.add((site.term, new))
                    continue
                if proof := self._prover.equal(site.term, new, site.conditions):
                    return site.path, Replacement(site.term, new, proof=proof)
                self._failures_left -= 1
                if proof.counterexample is None:
                    self._too_hard.add(site.term)  # Other guesses at it would fare no better.
                else:
                    self._refuted.add((site.term, new))
                    self._table = self._table.with_point(proof.counterexample)
                    guesses = self._guesses(term)
        return None

    def _agrees(self, site: _Site, values: Array) -> bool:
        differs = values != self._table[site.term]
        return not np.count_nonzero(differs & site.care if site.conditions else differs)

    def _guesses(self, term: Term) -> Iterator[_Guess]:
        """Yield guesses from the root down, since a good one high up makes the others needless."""
        guesser = Guesser([*postorder(term), *self._known], self._table, self._costs)
        sites = self._sites(term)
        found = [guess for site in filter(self._may_hide, sites) for guess in self._deletions(site)]
        for site in filter(self._may_have_other_forms, sites):
            price = self._costs(site.term)
            found.sort(key=lambda guess: -guess.gain)
            while found and found[0].gain >= price - 1:
                yield found.pop(0)
            found += [
                _Guess(price - self._costs(new), site, new)
                for new in guesser.guesses(site.term, site.care, self._census(site.term))
            ]
        yield from sorted(found, key=lambda guess: -guess.gain)

    def _sites(self, term: Term) -> list[_Site]:
        """Return the occurrences of operators, the costliest first."""
        sites = [_Site(term, (), (), np.ones(len(self._table.salts), np.bool_), None)]
        matters = can_fail if self._prover.safe else is_partial
        for site in sites:
            for place, arg in enumerate(site.term.args):
                if arg.args:
                    conditions, care = site.conditions, site.care
                    if conditions and matters(site.term):
                        # An arm that is not taken is still evaluated, so its operands matter.
                        conditions, care = (), sites[0].care
                    if (condition := _condition(site.term, place)) is not None:
                        conditions, care = (*conditions, condition), care & self._table[condition]
                    sites.append(_Site(arg, (*site.path, place), conditions, care, site))
        return sorted(sites, key=lambda site: -self._costs(site.term))

    def _may_have_other_forms(self, site: _Site) -> bool:
        """A linear sum has only the form that normalization found, unless names are tied."""
        if self._census(site.term) or site.term.sort is Sort.BOOL:
            return True
        is_tied = (node.op in (Op.EQ, Op.NE) for node in postorder(*site.conditions))
        return self._prover.premises.has_equality or any(is_tied)

    def _may_hide(self, site: _Site) -> bool:
        """A summand goes unnoticed only below a division or a test, or where it is not chosen."""
        if self._census(site.term) or site.conditions:
            return True
        here: _Site | None = site
        while here is not None and here.term.op in _TRANSPARENT:
            here = here.parent
        return here is not None

    def _deletions(self, site: _Site) -> Iterator[_Guess]:
        """Put an operand for its operator, and look for the nearest site that does not notice."""
        term = site.term
        stand_ins = [arg for arg in term.args if arg.sort is term.sort]
        stand_ins += [const(False), const(True)] if term.sort is Sort.BOOL else []
        for stand_in in stand_ins:
            values, here = self._table[stand_in], site
            while not (agrees := self._agrees(here, values)) and here.parent:
                operands = [self._table[arg] for arg in here.parent.term.args]
                operands[here.path[-1]] = values
                here = here.parent
                values = self._table.operate(here.term, operands)
            if agrees:
                new = replace_at(here.term, site.path[len(here.path) :], stand_in)
                yield _Guess(self._costs(term) - self._costs(stand_in), here, new)


def _condition(term: Term, place: int) -> Term | None:
    """Return what must hold for an operand's value to matter."""
    if term.op is Op.SELECT and place:
        return term.args[0] if place == 1 else ~term.args[0]
    if term.op is Op.AND:
        return term.args[1 - place]
    return ~term.args[1 - place] if term.op is Op.OR else None
