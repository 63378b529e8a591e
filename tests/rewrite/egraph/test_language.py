"""Sorts and operators of the user's own."""

import pickle

import pytest

import factfold as ff

AXIOMS = """
associate: (A*B)*C => A*(B*C)
cancel: A*inv(A) => I if invertible(A)
identity: A*I => A
same: A - A => O
scale: s*(t*A) => (s*t)*A
negate: -(-A) => A
"""


@pytest.fixture
def algebra():
    language = ff.Language("Matrix Vector")
    language.variables("A B C", "Matrix")
    language.variables("p", "Vector")
    language.variables("s t", "float32")
    language.operator("mul", ["Matrix", "Matrix"], "Matrix", symbol="*")
    language.operator("act", ["Matrix", "Vector"], "Vector", symbol="*")
    language.operator("scale", ["float32", "Matrix"], "Matrix", symbol="*")
    language.operator("sub", ["Matrix", "Matrix"], "Matrix", symbol="-")
    language.operator("neg", ["Matrix"], "Matrix", symbol="-")
    language.operator("inv", ["Matrix"], "Matrix")
    language.operator("invertible", ["Matrix"], "bool")
    for constant in "IO":
        language.operator(constant, [], "Matrix")
    return language


def extracted(algebra, text, *rules, **options):
    graph = ff.EGraph(*rules, trusted=AXIOMS, language=algebra, **options)
    graph.add(text)
    graph.run()
    return algebra.format(graph.extract(text))


def test_products_do_not_commute_even_beside_the_rules_for_integers(algebra):
    assert extracted(algebra, "A*B - B*A", "commute: x*y => y*x") == "A*B - B*A"
    assert extracted(algebra, "(A*B)*C - A*(B*C)") == "O"
    assert not ff.prove(algebra.parse("A*B == B*A"))


def test_a_rule_about_equality_keeps_to_its_sort(algebra):
    algebra.variables("q", "Vector")
    graph = ff.EGraph(
        "subtract: x != y => x - y != 0", trusted="one: p == q => true", language=algebra
    )
    for text in ("A*p == q", "A == B", "i == j", "A != B", "i != j"):
        graph.add(text)
    graph.run(1)
    assert graph.equal("A*p == q", "true") and graph.equal("i != j", "i - j != 0")
    assert [len(graph.members(text)) for text in ("A == B", "i == j", "A != B")] == [1, 1, 1]
    assert len(pickle.loads(pickle.dumps(graph)).explain("A*p == q").steps) == 1


def test_a_guard_is_proved_from_facts_about_any_equal_term(algebra):
    assert extracted(algebra, "(A*B)*inv(B)") != "A"
    assert extracted(algebra, "(A*B)*inv(B)", given="invertible(B)") == "A"
    assert extracted(algebra, "C*inv(C)", given=["invertible(A*B)", "C == A*B"]) == "I"


def test_a_symbol_goes_by_its_operands_sorts(algebra):
    assert str(algebra.parse("A*(B*p)")) == "act(A, act(B, p))"
    assert algebra.sort_of("A*p") == "Vector" and algebra.sort_of("s*t") == "float32"
    assert extracted(algebra, "-(-(2*(1.5f*A)))") == "scale(3.0f, A)"


def test_python_builds_the_same_terms_and_rules(algebra):
    a, b = algebra.variables("A B", "Matrix")
    inv = algebra.operator("inv", ["Matrix"], "Matrix")
    rule = ff.Rule("inverse", inv(a * b), inv(b) * inv(a))
    graph = ff.EGraph(trusted=[rule], language=algebra)
    graph.add(inv(b * a))
    graph.run()
    assert graph.equal("inv(B*A)", inv(a) * inv(b)) and not graph.equal("inv(B*A)", inv(b) * inv(a))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.parse("p*A"), r"no operator \* takes Vector, Matrix"),
        (lambda a: a.parse("inv(D)"), r"inv takes \(Matrix\), not \(D: int32\)"),
        (lambda a: a.parse("det(A)"), "no operator det takes Matrix"),
        (lambda a: a.rules("bad: A*p => A"), "'bad': its pattern is Vector"),
        (lambda a: a.operator("A", [], "Matrix"), "already declared"),
        (lambda a: a.operator("min", ["Matrix"], "Matrix"), "built in"),
        (lambda a: a.operator("f", ["Tensor"], "Matrix"), "unknown sort 'Tensor'"),
        (lambda a: a.operator("f", ["Matrix"] * 2, "Matrix", symbol="*"), "is taken"),
        (lambda a: a.operator("f", ["int32"] * 2, "Matrix", symbol="+"), "already has a meaning"),
        (lambda a: ff.EGraph("axiom: A*B => B*A", language=a), "'axiom' is wrong"),
        (lambda a: ff.EGraph(language=a).equal("A", "p"), "A is Matrix, but p is Vector"),
    ],
)
def test_a_mistake_says_why(algebra, call, message):
    with pytest.raises(ff.FactfoldError, match=message):
        call(algebra)
