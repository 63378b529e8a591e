import json

import pytest

import factfold as ff
from benchmarks.statement_oracle import admitted_sizes, mutants, try_mutant, violations
from benchmarks.tables import OWN_DATA
from factfold.cli import main

FOLDER = OWN_DATA / "halide" / "statements"
QUICK = ("blur_scalar.stmt", "blur.conceptual.stmt", "quantized.stmt")
ARGUMENT = """
let a = (void *)_halide_buffer_get_host((struct halide_buffer_t *)a.buffer)
let a.type = (uint32)_halide_buffer_get_type((struct halide_buffer_t *)a.buffer)
let w = _halide_buffer_get_extent((struct halide_buffer_t *)a.buffer, 0)
let s = _halide_buffer_get_stride((struct halide_buffer_t *)a.buffer, 0)
assert(a.type == (uint32)67585, 0)
allocate f[int32 * 8]
"""


def statuses(body, *given):
    return [access.status for access in ff.check_statement(ARGUMENT + body, given).accesses]


def slow_unless_quick(names):
    return [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in sorted(names)]


@pytest.mark.parametrize("name", slow_unless_quick(path.name for path in FOLDER.iterdir()))
def test_what_halide_printed_is_proved(name):
    report = ff.check_statement(FOLDER / name)
    assert report and report.counts["proved"] >= 8


@pytest.mark.parametrize(
    "name", slow_unless_quick(["blur_scalar.stmt", "blur.stmt", "specialized.conceptual.stmt"])
)
def test_no_access_that_goes_wrong_in_a_mutant_is_proved(name):
    text = (FOLDER / name).read_text()
    points = [admitted_sizes(text, extent) for extent in (37, 64)]
    assert not any(violations(ff.parse_statement(text), sizes) for sizes in points)
    caught = set()
    for kind, mutant in mutants(text):
        report, wrong, missed = try_mutant(kind, mutant, points)
        assert not missed
        caught |= {kind} if wrong and report.status == "refuted" else set()
    assert caught >= {"loop", "assert"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for (x, 0, 8) {\n f[x] = 0\n}", "proved"),
        ("for (x, 1, 8) {\n f[x] = 0\n}", "refuted"),
        ("for (x, 0, n) {\n if (x < 8) {\n f[7 - x] = 0\n}\n}", "proved"),
        ("f[ramp(7, -1, 8)] = x8(0)", "proved"),
        ("f[ramp(ramp(0, 1, 2), x2(3), 3)] = x6(0)", "proved"),
        ("f[ramp(ramp(0, 1, 3), x3(3), 3)] = x9(0)", "refuted"),
        ("predicate (ramp(0, 1, 16) < x16(8))\n f[ramp(0, 1, 16)] = x16(0)", "proved"),
        ("predicate (ramp(0, 1, 16) < x16(9))\n f[ramp(0, 1, 16)] = x16(0)", "refuted"),
        ("f[4] = (int64)0", "refuted"),
        ("f[3] = (int64)0", "proved"),
        ("f[9] = (uint8)0", "unknown"),
        (
            "f[int32((float32)strict_max((float32)strict_min((float32)q, 7.5f), 0.0f))] = 0",
            "proved",
        ),
        ("gpu_thread<CUDA> (.thread_id_x, 0, 9) {\n f[.thread_id_x] = 0\n}", "refuted"),
        ("f[ramp(0, 1, 8)] = x8(trace((void *)make_struct(x4(0), x8(1))))", "proved"),
        ("free f\nf[0] = 0", "refuted"),
        ("for (x, 0, 2) {\n f[0] = 0\n free f\n}", "unknown"),
        ("allocate g[uint8 * n] if n > 9\ng[0] = (uint8)0", "refuted"),
        ("allocate g[uint8 * n * n]\nassert(n != 0, 0)\ng[0] = (uint8)0", "refuted"),
        ("g[0] = 0", "unknown"),
        ("let v = (int64)f[3]", "proved"),
        ("let v = (int64)f[4]", "refuted"),
        ("let v = (uint8)f[31]", "unknown"),
        ("assert(w > 0 && s == 1, 0)\nlet p = a\np[w - 1] = (int64)0", "refuted"),
        ("assert(w > 0 && s == 1, 0)\nlet p = a\nlet v = p[w - 1]", "proved"),
        ("allocate g[float16 * 8]\nlet v = g[7]", "proved"),
        ("f[7] = x4(0)", "unknown"),
        ("allocate g[int32x4 * 8]\ng[ramp(28, 1, 4)] = x4(0)", "proved"),
        ("allocate g[int32x4 * 8]\ng[ramp(29, 1, 4)] = x4(0)", "refuted"),
        ("allocate g[int32 * n * m/2]\nassert(n == 2 && m == 3, 0)\ng[2] = 0", "proved"),
        ("fork {\nf[0] = 0\n} {\nfree f\n}", "unknown"),
        ("assert(w > 0, 0)\nfor (x, 0, 2) {\na[0] = (uint8)0\nfree a\n}", "unknown"),
        ("let v = require(n == 0, n, 0)\nf[n] = 0", "unknown"),
        ("f[external(3)] = 0", "unknown"),
        ("f[int32(max(min((float32)q, 7.5f), 0.0f))] = 0", "proved"),
        ("if (n > 0) {\n assert(m == 0, 0)\n}\nf[m] = 0", "refuted"),
        ("for (x, 0, n) {\n assert(m == 0, 0)\n}\nf[m] = 0", "unknown"),
        ("for (x, 0, w) {\n a[x*s] = (uint8)0\n}", "proved"),
        ("for (x, 0, w) {\n a[x] = (uint8)0\n}", "refuted"),
        ("assert(s > 0, 0)\nfor (x, 0, w) {\n a[x] = (uint8)0\n}", "proved"),
    ],
)
def test_one_access(body, expected):
    assert statuses(body) == [expected]


@pytest.mark.filterwarnings("error")  # The fact matters, though only the buffer's bounds name it.
def test_an_index_that_is_loaded_has_its_types_range():
    assert statuses("f[int32(a[0])/32] = 0", "a.extent.0 > 0") == ["proved", "proved"]
    assert statuses("f[int32(a[0])/31] = 0", "a.extent.0 > 0") == ["proved", "refuted"]
    assert statuses("f[f[0]] = 0") == ["proved", "unknown"]


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("", "proved"),
        ("report(int32(a[0]))", "proved"),
        ("a[0] = (uint8)99", "unknown"),
        ("let p = a\np[0] = (uint8)99", "unknown"),
        ("let p = select(n > 0, a, f)\np[0] = (uint8)99", "unknown"),
        ("fill((struct halide_buffer_t *)a.buffer)", "unknown"),
        ("fill((void *)_halide_buffer_crop(0, 0, (struct halide_buffer_t *)a.buffer))", "unknown"),
        ("let a = (void *)_halide_buffer_get_host((struct halide_buffer_t *)b.buffer)", "refuted"),
    ],
)
def test_an_assert_on_an_element_holds_until_that_may_change(between, expected):
    text = f"assert(w > 0 && a[0] < (uint8)8, 0)\n{between}\nf[int32(a[0])] = 0"
    assert statuses(text)[-1] == expected


@pytest.mark.parametrize(("index", "expected"), [("x", "proved"), ("x + first", "refuted")])
def test_a_task_may_get_any_part_of_its_range(index, expected):
    text = f"""
    internal func task (context, first, steps, closure, parent) {{
     allocate f[int32 * 8]
     for (x, first, steps) {{
      f[{index}] = 0
     }}
    }}
    external func main () {{
     let tasks = (void *)make_struct((void *)::task, 0, 0, 0, 0, 0, 8, 0, 0)
     halide_do_parallel_tasks(0, 1, tasks, 0)
    }}"""
    assert ff.check_statement(text).status == expected


def test_given_facts_are_about_inputs():
    assert statuses("for (x, 0, int32((uint8)k)) {\n f[x] = 0\n}", "k < 8") == ["proved"]
    for fact in ("x < 8", "w < 8"):
        with pytest.raises(ff.UsageError, match=rf"names {fact[0]}, .* on line \d"):
            statuses("for (x, 0, w) {\n f[x] = 0\n}", fact)


def test_a_fact_that_bears_on_nothing_gets_a_warning(recwarn):
    loop = "for (x, 0, size) {\n f[x] = 0\n}"
    assert statuses(loop, "k < 4", "size == 2*k") == ["proved"] and not recwarn
    with pytest.warns(UserWarning, match="depends on szie"):
        assert statuses(loop, "szie < 8") == ["refuted"]


def test_a_load_may_be_as_wide_as_what_was_stored():
    assert statuses("f[0] = f[7]\nf[0] = (int64)0") == ["unknown", "proved", "proved"]


def test_a_counterexample_goes_wrong_when_it_is_run():
    text = (FOLDER / "blur_scalar.stmt").read_text()
    for _, mutant in list(mutants(text))[-2:]:
        module = ff.parse_statement(mutant)
        refuted = [a for a in ff.check_statement(module).accesses if a.status == "refuted"]
        assert refuted
        for access in refuted:
            assert (access.line, access.buffer) in violations(module, access.counterexample)


def test_dead_asserts_and_branches_have_their_lines():
    lines = ["assert(n > 8, 0)", "assert(n > 4, 0)", "if (n < 0) {", "f[n] = 0", "}"]
    lines += ["if (n != 3) {", "0", "} else {", "0", "}", "if (n > 9) {", "0", "}"]
    report = ff.check_statement("\n".join(lines))
    assert [(d.line, d.kind) for d in report.dead] == [(2, "assert"), (3, "branch"), (8, "else")]
    assert report.accesses[0].reason == "it is never reached"
    assert "<text>:2: the assert never fails: n > 4" in str(report)
    assert "never fails" in report._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(("index", "status", "count"), [(7, 0, "proved"), (8, 1, "refuted")])
def test_the_command(tmp_path, capsys, index, status, count):
    path = tmp_path / "f.stmt"
    path.write_bytes(f"allocate f[int32 * 8]\r\nf[{index}] = 0\r\n".encode("utf-8-sig"))
    assert main(["check", str(path), "--json"]) == status
    printed = json.loads(capsys.readouterr().out)
    assert printed["counts"] == {"proved": 0, "refuted": 0, "unknown": 0, count: 1}
    assert printed["results"][0]["line"] == 2 and printed["assumptions"]
    path.write_text("f[0] = \n")
    assert main(["check", str(path)]) == main(["check", str(tmp_path / "absent")]) == 2
