"""Learning a conjunction that holds at many positive examples and at no negative one.

It is a beam search on bit sets, by a variant of FOIL's information gain.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from factfold.ir import Array

Clause: TypeAlias = frozenset[int]
"""The numbers of some conditions, all of which must hold."""

_BEAM = 3
_MAX_CONDITIONS = 5
_PRICE_OF_A_NODE = 0.004  # In shares of the positive examples.
_WORTH_OF_OVERLAP = 0.1
_SIMPLE_PRICE = 3.3  # A name beside a name or a small number.


class _State(NamedTuple):
    clause: Clause
    positives: Array
    negatives: Array


class Learner:
    """Examples come as bits: a row of 64-bit words for 64 examples, and a column a condition."""

    def __init__(self, prices: Array) -> None:
        self.banned = np.zeros(len(prices), np.bool_)
        self._prices = prices
        self._positives = self._negatives = np.zeros((0, len(prices)), np.uint64)
        self._weights = np.zeros(0)
        self._sought = np.zeros(0, np.uint64)

    def add_positives(self, truths: Array, weight: float) -> None:
        """Add examples that together have that weight."""
        self._positives = np.concatenate([self._positives, truths])
        each = weight / np.bitwise_count(np.bitwise_or.reduce(truths, axis=1)).sum()
        self._weights = np.concatenate([self._weights, np.full(len(truths), each)])

    def add_negatives(self, truths: Array) -> None:
        self._negatives = np.concatenate([self._negatives, truths])

    def share(self, positives: Array) -> float:
        """Return the weight of the positive examples whose bits are set."""
        return float(self._weights @ np.bitwise_count(positives))

    def best_clause(self, sought: Array, *, whole: bool = False) -> Clause | None:
        """Return the clause that is worth most for the ``sought`` positive examples, if any is.

        If ``whole``, it must hold at all of them.
        """
        self._sought = sought
        usable = ~self.banned
        if whole:
            usable &= ((self._positives & sought[:, None]) == sought[:, None]).all(axis=0)
        found: dict[Clause, float] = {}
        # Simple conditions get a search of their own, or slightly better ones would crowd them out.
        for allowed in (usable & (self._prices < _SIMPLE_PRICE), usable):
            beam = [self._state(())]
            for _ in range(_MAX_CONDITIONS):
                ranked: dict[Clause, float] = {}
                for state in beam:
                    ranked |= self._extend(state, usable, allowed, found)
                beam = list(islice(self._hopeful(ranked, max(found.values(), default=-1)), _BEAM))
        tried: set[Clause] = set()
        while found and (best := max(found, key=found.__getitem__)) not in tried:
            tried.add(best)
            for condition in sorted(best):
                self._extend(self._state(best - {condition}), usable, usable, found)
        return max(found, key=found.__getitem__, default=None)

    def _hopeful(self, ranked: dict[Clause, float], best: float) -> Iterator[_State]:
        seen = set()
        for state in map(self._state, sorted(ranked, key=ranked.__getitem__, reverse=True)):
            key = (state.positives & self._sought).tobytes(), state.negatives.tobytes()
            if key not in seen and self._worth(state) > best:  # Another condition only lowers it.
                seen.add(key)
                yield state

    def _state(self, clause: Iterable[int]) -> _State:
        chosen = sorted(clause)
        positives, negatives = (
            np.bitwise_and.reduce(each[:, chosen], axis=1)
            for each in (self._positives, self._negatives)
        )
        return _State(frozenset(chosen), positives, negatives)

    def _worth(self, state: _State) -> float:
        overlap = _WORTH_OF_OVERLAP * self.share(state.positives & ~self._sought)
        price = _PRICE_OF_A_NODE * (self._prices[list(state.clause)] + 1).sum()
        return float(self.share(state.positives & self._sought) + overlap - price)

    def _extend(
        self, state: _State, last: Array, inner: Array, found: dict[Clause, float]
    ) -> dict[Clause, float]:
        """Record the best ways to finish a clause, and rank the best ways to carry it on.

        ``last`` and ``inner`` tell which conditions may do so.
        """
        if state.clause and not state.negatives.any():
            found[state.clause] = self._worth(state)
            return {}
        gains = _counts(self._positives, state.positives & self._sought, self._weights)
        errors = _counts(self._negatives, state.negatives, np.ones(len(self._negatives)))
        worths = gains * (1 - _PRICE_OF_A_NODE * self._prices)
        finishing = ((errors == 0) & (gains > 0) & last).nonzero()[0]
        for index in finishing[np.argsort(-worths[finishing], kind="stable")[: 2 * _BEAM]]:
            finished = self._state(state.clause | {int(index)})
            found[finished.clause] = self._worth(finished)
        useful = ((errors > 0) & (errors < errors.max()) & (gains > 0) & inner).nonzero()[0]
        scores = worths[useful] ** 2 * np.log(64 * len(self._negatives) / errors[useful])
        top = np.argsort(-scores, kind="stable")[: 6 * _BEAM]
        return {state.clause | {int(useful[i])}: float(scores[i]) for i in top}


def _counts(truths: Array, among: Array, weights: Array) -> Array:
    """Return, for each condition, the weight of the examples ``among`` at which it holds."""
    total = np.zeros(truths.shape[1], np.float32)
    for word in among.nonzero()[0]:
        total += np.bitwise_count(truths[word] & among[word]) * np.float32(weights[word])
    return total
