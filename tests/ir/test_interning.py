import weakref
from concurrent.futures import ThreadPoolExecutor

import factfold as ff
from factfold.ir import interning


class Item:
    pass


def test_dead_entries_are_swept_and_live_ones_stay(monkeypatch):
    monkeypatch.setattr(interning, "_LEAST_SWEEP", 8)
    table, kept = interning.InternTable(), Item()
    table.add("kept", kept)
    for key in range(1000):
        table.add(key, Item())
    assert table.get("kept") is table.add("kept", Item()) is kept
    assert table.get(999) is None and len(table._entries) <= 8


def test_no_python_code_runs_when_a_term_is_freed():
    term = ff.var("short-lived") + 1
    assert [ref.__callback__ for ref in weakref.getweakrefs(term)] == [None]
    watcher = weakref.ref(term)
    del term
    assert watcher() is None


def test_threads_build_the_same_terms():
    def build(_):
        return [ff.var("shared") * n + n for n in range(5000)]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(build, range(4))
    assert all(a is b for other in others for a, b in zip(first, other, strict=True))
