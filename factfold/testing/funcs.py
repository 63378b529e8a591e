"""A Hypothesis strategy for specialized Funcs."""

from hypothesis import strategies as st

from factfold.ir import COMPARISONS, Definition, Func, Op, Sort, Term, apply, const, select, var

from .terms import terms

_X, _R, _P, _Q, _FLAG = var("x"), var("r"), var("p"), var("q"), var("b", Sort.BOOL)
_OPS = {Op.ADD, Op.SUB, Op.DIV, Op.MOD, Op.MIN, Op.MAX, Op.SELECT, Op.LET, Op.AND, Op.OR, Op.NOT}
_OPS |= COMPARISONS

# Few, related conditions, so that one often decides another.
_COMPARISONS = st.builds(
    apply,
    st.sampled_from([op for op in Op if op in COMPARISONS]),
    st.sampled_from([_P, _Q, _P + _Q, apply(Op.MOD, _P, 2), apply(Op.MOD, _P, 4)]),
    st.sampled_from([*map(const, range(-1, 4)), _Q, _Q + 1]),
)
_CONDITIONS = st.one_of(
    _COMPARISONS,
    st.sampled_from([_FLAG, ~_FLAG, const(False) == _FLAG, const(True), const(False)]),
    st.builds(
        apply, st.sampled_from([Op.AND, Op.OR, Op.EQ]), _COMPARISONS | st.just(_FLAG), _COMPARISONS
    ),
)
_SPLITS = st.sampled_from([(), (2,), (4,), (4, "GuardWithIf"), (3, "Predicate")])


@st.composite
def funcs(draw: st.DrawFn, *, max_depth: int = 2) -> Func:
    """Funcs of ``x`` with updates, nested branches and failures, over ``p``, ``q`` and bool ``b``.

    Branches have their own values and schedules, so taking the wrong one shows.
    """

    def value(loop: Term) -> Term:
        arms = terms(Sort.INT32, variables=[loop, _P, _Q, _FLAG], ops=_OPS, max_depth=2)
        return select(draw(_CONDITIONS), draw(arms), draw(arms))

    def specialize(definition: Definition, loop: Term, carried: Term | None, depth: int) -> None:
        for _ in range(draw(st.integers(0, 1 + depth)) if depth else 0):
            branch = definition.specialize(draw(_CONDITIONS))
            if branch.specializations:
                continue
            if draw(st.booleans()):
                branch.define(value(loop) if carried is None else carried + value(loop))
            if not branch.schedule.directives and draw(st.booleans()):
                # The update is a scan, whose steps must run in order.
                kinds = ["vectorize", "parallel", "unroll"] if carried is None else ["unroll"]
                getattr(branch, draw(st.sampled_from(kinds)))(loop, *draw(_SPLITS))
            specialize(branch, loop, carried, depth - 1)
        if draw(st.integers(0, 5)) == 5:
            definition.specialize_fail(f"failure {draw(st.integers(0, 99))}")

    func = Func("f", [_X], value(_X))
    specialize(func.definition, _X, None, max_depth)
    if draw(st.booleans()):
        carried = func(_R - 1)
        index = select(draw(_CONDITIONS), _R, _R + 1)
        update = func.update(
            [index], carried + value(_R), over={"r": (0, 3)}, where=draw(_CONDITIONS)
        )
        specialize(update, _R, carried, max_depth - 1)
    return func
