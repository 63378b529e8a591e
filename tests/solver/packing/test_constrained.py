"""Pins, gaps and alignments of their own, against trying every offset."""

import itertools
import subprocess
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import factfold as ff


@st.composite
def buffers(draw, name):
    lower, length, size = draw(st.integers(0, 3)), draw(st.integers(1, 4)), draw(st.integers(1, 3))
    gap = draw(st.sampled_from([(), (0, 0), (0, 1), (size - 1, size)])) if length > 2 else ()
    gaps = [(lower + 1, lower + length - 1, *gap)] if gap else ()
    alignment, pin = draw(st.integers(1, 3)), draw(st.sampled_from([None, None, None, 0, 1]))
    return ff.Buffer(name, lower, lower + length, size, alignment, gaps, pin and pin * alignment)


def cells(buffer, offset):
    for time in range(buffer.lower, buffer.upper):
        window = next((g[2:] for g in buffer.gaps if g[0] <= time < g[1]), (0, buffer.size))
        yield from ((time, offset + byte) for byte in range(*window))


def is_valid(members, offsets):
    used = [cell for pair in zip(members, offsets, strict=True) for cell in cells(*pair)]
    return len(used) == len(set(used))


@given(st.tuples(*map(buffers, "abc")))
def test_the_height_is_the_least_possible(members):
    choices = [range(0, 16, b.alignment) if b.offset is None else [b.offset] for b in members]
    valid = [each for each in itertools.product(*choices) if is_valid(members, each)]
    assume(valid)
    least = min(max(o + b.size for o, b in zip(each, members, strict=True)) for each in valid)
    for placed in (ff.pack(members), ff.pack(members, least)):
        assert tuple(placed.offsets.values()) in valid and placed.height == least
    with pytest.raises(ff.NoPlacementError) as refusal:
        ff.pack(members, least - 1)
    assert refusal.value.proved


def test_pins_that_collide_are_named():
    with pytest.raises(ff.UsageError, match="'a' and 'b' overlap"):
        ff.pack([ff.Buffer("a", 0, 2, 8, offset=0), ff.Buffer("b", 1, 3, 8, offset=4)])


def test_minimallocs_whole_format(tmp_path):
    text = "id,start,end,size,alignment,gaps,offset\na,0,8,8,4,1-2 4-5@2:6,40\nb,1,2,8,,,\n"
    (tmp_path / "in.csv").write_text(text)
    a, b = members = ff.load_buffers(tmp_path / "in.csv")
    assert members == [ff.Buffer("a", 0, 9, 8, 4, [(1, 3), (4, 6, 2, 6)]), ff.Buffer("b", 1, 3, 8)]
    assert (a.offset, b.offset) == (40, None)
    ff.pack(members).save(tmp_path / "out.csv")
    again = ff.load_buffers(tmp_path / "out.csv")
    assert again == members and [each.offset for each in again] == [40, 0]


def test_the_search_compiles_without_a_cache(tmp_path):
    script = """
import numba.core.dispatcher
def refuse(_): raise RuntimeError("cannot cache function")
numba.core.dispatcher.Dispatcher.enable_caching = refuse
import factfold as ff
try: ff.pack([ff.Buffer(i, 0, 1, size) for i, size in enumerate([100, 40, 7])], 160, alignment=64)
except ff.NoPlacementError as error: print(error.proved)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr
