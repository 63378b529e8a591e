import itertools
import math
import pickle
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import LimitError, UsageError
from factfold.solver import Buffer, NoPlacementError, Placement, load_buffers, pack
from factfold.solver.limits import Limits
from factfold.solver.packing.restarts import RestartSearch, _luby
from factfold.solver.packing.sections import split


def make(rows):
    return [Buffer(i, lower, lower + life, size) for i, (lower, life, size) in enumerate(rows)]


def buffer_lists(most):
    row = st.tuples(st.integers(0, 5), st.integers(1, 4), st.integers(0, 7))
    return st.lists(row, max_size=most).map(make)


def meet(a, b):
    return a.lower < b.upper and b.lower < a.upper


def disjoint(buffers, offsets):
    cells = [
        (time, offsets[b.id] + byte)
        for b in buffers
        for time in range(b.lower, b.upper)
        for byte in range(b.size)
    ]
    return len(cells) == len(set(cells))


def fits(buffers, capacity, alignment, placed=()):
    """Try every aligned offset of every buffer."""
    if not buffers:
        return True
    b, *rest = buffers
    rivals = [(at, at + other.size) for other, at in placed if meet(b, other)]
    return any(
        all(min(top, at + b.size) <= max(bottom, at) for bottom, top in rivals)
        and fits(rest, capacity, alignment, (*placed, (b, at)))
        for at in range(0, capacity - b.size + 1, alignment)
    )


def full_of_time(seed, steps=12, load=7):
    """Buffers that fill ``load`` bytes at every moment, so that gaps are often unavoidable."""
    draw, rows = random.Random(seed), []
    for now in range(steps):
        while room := load - sum(size for start, life, size in rows if start + life > now):
            rows.append((now, draw.randint(1, 4), min(room, draw.randint(2, 4))))
    return make(rows)


@given(buffer_lists(5), st.integers(1, 4))
def test_the_lowest_placement_agrees_with_exhaustive_search(buffers, alignment):
    placed = pack(buffers, alignment=alignment)
    assert disjoint(buffers, placed.offsets)
    assert all(offset % alignment == 0 for offset in placed.offsets.values())
    if placed.height:
        assert not fits([b for b in buffers if b.size], placed.height - 1, alignment)
        with pytest.raises(NoPlacementError) as caught:
            pack(buffers, placed.height - 1, alignment=alignment)
        assert caught.value.proved


@pytest.mark.parametrize(("alignment", "capacity"), [(1, 7), (2, 8), (3, 10)])
def test_the_search_alone_decides_tight_instances(alignment, capacity):
    verdicts = set()
    for seed in range(60):
        for members, group in split(full_of_time(seed), alignment):
            search = RestartSearch(group, capacity, seed)
            offsets = search.run(Limits.start(None, math.inf))
            assert search.impossible == (offsets is None) != fits(members, capacity, alignment)
            verdicts.add(search.impossible)
            if offsets is not None:
                by_id = {b.id: at for b, at in zip(members, offsets.tolist(), strict=True)}
                assert Placement(tuple(members), by_id, capacity, alignment).height <= capacity
    assert verdicts == {True, False}


@settings(max_examples=200)
@given(buffer_lists(4), st.lists(st.integers(0, 12), min_size=4, max_size=4))
def test_the_checker_accepts_exactly_the_disjoint_placements(buffers, numbers):
    offsets = {b.id: numbers[b.id] for b in buffers}
    if disjoint(buffers, offsets):
        assert Placement(tuple(buffers), offsets, 20).offsets == offsets
    else:
        with pytest.raises(UsageError, match="overlap at time"):
            Placement(tuple(buffers), offsets, 20)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [({"a": 2}, "aligned"), ({"a": 8}, "outside"), ({"a": -4}, "outside"), ({}, "one offset")],
)
def test_the_checker_rejects(offsets, message):
    with pytest.raises(UsageError, match=message):
        Placement((Buffer("a", 0, 1, 4),), offsets, 8, 4)


def test_failures_say_what_is_proved_and_pickle():
    with pytest.raises(NoPlacementError, match="exists: 12 bytes are in use at time 1") as caught:
        pack([Buffer("a", 0, 2, 8), Buffer("b", 1, 3, 4)], 11)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.proved, copy.best.height, str(copy)) == (True, 12, str(caught.value))

    gappy = next(b for b in map(full_of_time, itertools.count()) if not fits(b, 7, 1))
    with pytest.raises(NoPlacementError, match="leaves gaps"):
        pack(gappy, 7)
    with pytest.raises(NoPlacementError, match="may exist") as caught:
        pack(gappy, 7, work_limit=0)
    assert not caught.value.proved


def test_a_local_obstacle_in_a_long_instance_is_proved():
    with pytest.raises(NoPlacementError, match="leaves gaps"):
        pack([Buffer("long", 0, 200, 1), *full_of_time(20, steps=200)], 8, work_limit=500_000)


def test_no_time_still_gives_a_valid_placement():
    buffers = full_of_time(0)
    assert disjoint(buffers, pack(buffers, time_limit=0).offsets)


def test_the_same_seed_and_work_give_the_same_offsets():
    buffers = full_of_time(1, steps=60, load=40)
    assert pack(buffers, work_limit=3000, seed=5) == pack(buffers, work_limit=3000, seed=5)


def test_ctrl_c_keeps_the_lowest_placement(monkeypatch, ctrl_c_after):
    run = RestartSearch.run

    def interrupted(self, limits, restarts):
        ctrl_c_after(0.01)
        while True:
            run(self, limits, 1)

    monkeypatch.setattr(RestartSearch, "run", interrupted)
    buffers = full_of_time(1, steps=60, load=40)
    assert pack(buffers) == pack(buffers, work_limit=0)


def test_restart_lengths_follow_luby():
    assert [_luby(i) for i in range(1, 16)] == [1, 1, 2, 1, 1, 2, 4, 1, 1, 2, 1, 1, 2, 4, 8]


@pytest.mark.parametrize(
    "call",
    [
        lambda: Buffer("a", 1, 1, 4),
        lambda: Buffer("a", 0, 1, -4),
        lambda: Buffer("a", 0, 1.5, 4),
        lambda: pack([Buffer("a", 0, 1, 4)] * 2, 8),
        lambda: pack("buffers.csv", 8),
        lambda: pack([], -1),
        lambda: pack([], 8, alignment=0),
        lambda: pack([], 8, time_limit=math.nan),
        lambda: pack([], 8, seed=-1),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(UsageError):
        call()


def test_huge_numbers():
    assert pack([Buffer("a", -(10**30), 10**30, 2**59)], 10**40).height == 2**59
    with pytest.raises(LimitError):
        pack([Buffer("a", 0, 1, 2**61)])


@pytest.mark.parametrize("name", "ACHJ")
def test_minimalloc_instances(data, name):
    buffers = load_buffers(data / "minimalloc" / f"{name}.1048576.csv")
    assert pack(buffers, "1MiB", work_limit=200_000).height <= 2**20
