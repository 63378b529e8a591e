import pytest

from factfold.ir import (
    FileError,
    UsageError,
    check_format,
    parse_budget,
    parse_bytes,
    read_json,
    read_text,
    write_text,
)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("2GiB", 2 << 30),
        ("2 gib", 2 << 30),
        ("1.5kB", 1500),
        ("30_000_000", 30_000_000),
        ("7 B", 7),
        (3e7, 30_000_000),
    ],
)
def test_byte_units(text, count):
    assert parse_bytes(text) == count


@pytest.mark.parametrize(
    "bad", ["", "-1", "2 GiBs", "0.8", 0.8, -1, True, None, "80%%", "x%", "1,5MB"]
)
def test_unclear_budgets_are_refused(bad):
    with pytest.raises(UsageError):
        parse_budget(bad, 100)


def test_a_share_rounds_down_exactly():
    assert parse_budget("29%", 100) == 29
    assert parse_budget("12.5 %", 10**18 + 7) == 125 * 10**15


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "a.json"
    path.write_bytes('// note\r\n{"é": "a//b#c", /* more */\r\n"n": 1}\r\n\r\n'.encode(encoding))
    assert read_json(path) == {"é": "a//b#c", "n": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"a": 1,\n"a": 2}', "'a' appears twice"),
        (b"\n{,}", "a.json:2:2"),
        (b"\n\xe9", "a.json:2: this is not UTF-8"),
    ],
)
def test_bad_json_is_located(tmp_path, data, message):
    (tmp_path / "a.json").write_bytes(data)
    with pytest.raises(FileError, match=message):
        read_json(tmp_path / "a.json")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.txt"
    write_text(path, "old")
    with pytest.raises(FileError, match="cannot write"):
        write_text(path, "new \ud800")
    assert read_text(path) == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_format_is_named():
    with pytest.raises(FileError, match="version 2 is newer"):
        check_format({"format": "factfold-plan", "version": 2}, "plan", 1, "p.json")
