"""The one definition of the shipped rules. The tests prove each for every type that it claims.

Rules are written for int32, which stands for each type of their group. ``p``, ``q`` and ``r`` are
booleans, and ``c0``, ``c1`` and ``c2`` match only constants. Commuted variants are not listed: the
matcher and the e-graph both try the operands of a commutative operator in either order.
"""

from functools import cache

from factfold.ir import Sort

from .rule import Rule, RuleSet, parse_rules

_LOGIC = """
and-commute: p && q => q && p
or-commute: p || q => q || p
and-associate: (p && q) && r => p && (q && r)
or-associate: (p || q) || r => p || (q || r)
and-true: p && true => p
and-false: p && false => false
or-true: p || true => true
or-false: p || false => p
and-self: p && p => p
or-self: p || p => p
and-opposite: p && !p => false
or-opposite: p || !p => true
and-absorb: p && (p || q) => p
or-absorb: p || (p && q) => p
and-factor: (p && q) || (p && r) => p && (q || r)
or-factor: (p || q) && (p || r) => p || (q && r)
not-not: !!p => p
not-and: !(p && q) => !p || !q
not-or: !(p || q) => !p && !q
and-of-nots: !p && !q => !(p || q)
or-of-nots: !p || !q => !(p && q)
equals-true: p == true => p
equals-false: p == false => !p
differs-from-true: p != true => !p
differs-from-false: p != false => p
choose-true: select(true, p, q) => p
choose-false: select(false, p, q) => q
choose-same: select(p, q, q) => q
choose-or: select(p, true, q) => p || q
choose-and: select(p, q, false) => p && q
choose-and-not: select(p, false, q) => !p && q
choose-or-not: select(p, q, true) => !p || q
"""

_SELECTION = """
select-true: select(true, x, y) => x
select-false: select(false, x, y) => y
select-same: select(p, x, x) => x
select-not: select(!p, x, y) => select(p, y, x)
select-again-then: select(p, select(p, x, y), z) => select(p, x, z)
select-again-else: select(p, x, select(p, y, z)) => select(p, x, z)
select-both: select(p, select(q, x, y), y) => select(p && q, x, y)
select-either: select(p, x, select(q, x, y)) => select(p || q, x, y)
greater: x > y => y < x
at-least: x >= y => y <= x
equal-commute: x == y => y == x
unequal-commute: x != y => y != x
not-equal: !(x == y) => x != y
not-unequal: !(x != y) => x == y
"""

_INTEGERS = """
add-commute: x + y => y + x
mul-commute: x*y => y*x
min-commute: min(x, y) => min(y, x)
max-commute: max(x, y) => max(y, x)
min-associate: min(min(x, y), z) => min(x, min(y, z))
max-associate: max(max(x, y), z) => max(x, max(y, z))
add-zero: x + 0 => x
sub-zero: x - 0 => x
sub-self: x - x => 0
add-then-sub: (x + y) - y => x
sub-then-add: (x - y) + y => x
sub-sub: x - (x - y) => y
add-negated: x + (0 - y) => x - y
add-constants: (x + c0) + c1 => x + (c0 + c1)
mul-zero: x*0 => 0
mul-one: x*1 => x
mul-constants: (x*c0)*c1 => x*(c0*c1)
mul-factor-add: x*y + x*z => x*(y + z)
mul-factor-sub: x*y - x*z => x*(y - z)
div-one: x/1 => x
div-zero: x/0 => 0
zero-div: 0/x => 0
mod-one: x % 1 => 0
mod-zero: x % 0 => 0
floor-div-one: floor_div(x, 1) => x
floor-mod-one: floor_mod(x, 1) => 0
trunc-div-one: trunc_div(x, 1) => x
trunc-mod-one: trunc_mod(x, 1) => 0
min-self: min(x, x) => x
max-self: max(x, x) => x
min-absorb: min(x, max(x, y)) => x
max-absorb: max(x, min(x, y)) => x
min-constants: min(min(x, c0), c1) => min(x, min(c0, c1))
max-constants: max(max(x, c0), c1) => max(x, max(c0, c1))
min-factor: max(min(x, y), min(x, z)) => min(x, max(y, z))
max-factor: min(max(x, y), max(x, z)) => max(x, min(y, z))
min-plus-max: min(x, y) + max(x, y) => x + y
select-min: select(x < y, x, y) => min(x, y)
select-max: select(x < y, y, x) => max(x, y)
select-swap: select(x <= y, z, w) => select(y < x, w, z)
select-equal: select(x == y, x, y) => y
select-factor-add: select(p, x + y, x + z) => x + select(p, y, z)
select-factor-mul: select(p, x*y, x*z) => x*select(p, y, z)
select-factor-min: select(p, min(x, y), min(x, z)) => min(x, select(p, y, z))
select-factor-max: select(p, max(x, y), max(x, z)) => max(x, select(p, y, z))
select-factor-div: select(p, x/z, y/z) => select(p, x, y)/z
select-factor-mod: select(p, x % z, y % z) => select(p, x, y) % z
equal-self: x == x => true
unequal-self: x != x => false
less-self: x < x => false
at-most-self: x <= x => true
not-less: !(x < y) => y <= x
not-at-most: !(x <= y) => y < x
both-less: x < z && y < z => max(x, y) < z
both-greater: z < x && z < y => z < min(x, y)
either-less: x < z || y < z => min(x, y) < z
either-greater: z < x || z < y => z < max(x, y)
at-most-both-ways: x <= y && y <= x => x == y
less-either-way: x < y || y < x => x != y
bit-and-self: x & x => x
bit-and-zero: x & 0 => 0
bit-or-self: x | x => x
bit-or-zero: x | 0 => x
bit-xor-self: x ^ x => 0
bit-xor-zero: x ^ 0 => x
bit-not-not: ~~x => x
shift-left-zero: x << 0 => x
shift-right-zero: x >> 0 => x
"""

_INDICES = """
fold-add: c0 + c1 => c0 + c1
fold-sub: c0 - c1 => c0 - c1
fold-mul: c0*c1 => c0*c1
fold-min: min(c0, c1) => min(c0, c1)
fold-max: max(c0, c1) => max(c0, c1)
add-associate: (x + y) + z => x + (y + z)
sub-constant: x - c0 => x + (0 - c0)
min-factor-add: min(x + y, x + z) => x + min(y, z)
max-factor-add: max(x + y, x + z) => x + max(y, z)
min-factor-div: min(x/c0, y/c0) => min(x, y)/c0 if c0 > 0
max-factor-div: max(x/c0, y/c0) => max(x, y)/c0 if c0 > 0
zero-mod: 0 % x => 0
mod-self: x % x => 0
"""

# ``synthesize_rules`` made the next three groups: the first two from all small terms over their
# operators, and the third from one example of each rule.
_SYNTHESIZED_LOGIC = """
and-or-not: p && (q || !p) => p && q
and-not-or: !p && (p || q) => q && !p
or-and-not: p || (q && !p) => p || q
or-not-and: !p || (p && q) => q || !p
"""

_SYNTHESIZED_BITS = """
bit-and-not: x & ~x => 0
bit-or-not: x | ~x => -1
bit-xor-not: x ^ ~x => -1
bit-and-constants: c0 & (x & c1) => x & (c0 & c1)
bit-or-constants: c0 | (x | c1) => x | (c0 | c1)
bit-xor-constants: c0 ^ (x ^ c1) => x ^ (c0 ^ c1)
bit-and-again: x & (x & y) => x & y
bit-or-again: x | (x | y) => x | y
bit-xor-again: x ^ (x ^ y) => y
bit-and-absorb: x & (x | y) => x
bit-or-absorb: x | (x & y) => x
bit-or-xor: x | (x ^ y) => x | y
bit-and-xor: x & (x ^ y) => x & ~y
bit-xor-and: x ^ (x & y) => x & ~y
bit-xor-or: x ^ (x | y) => y & ~x
bit-and-of-nots: ~x & ~y => ~(x | y)
bit-or-of-nots: ~x | ~y => ~(x & y)
bit-xor-of-nots: ~x ^ ~y => x ^ y
"""

_SYNTHESIZED_INDICES = """
min-times-max: min(x, y)*max(x, y) => x*y
min-inner-sum: min(min(x + y, z), w) - x => min(min(z, w) - x, y)
max-inner-sum: max(max(x + y, z), w) - x => max(max(z, w) - x, y)
min-same-floor: min(max(x, c0), max(y, c1) + c2) => max(min(x, y + c2), c0) if c1 + c2 == c0
max-same-cap: max(min(x, c0), min(y, c1) + c2) => min(max(x, y + c2), c0) if c1 + c2 == c0
min-div-down: min(x/c0, y/c0) => max(x, y)/c0 if c0 <= 0
max-div-down: max(x/c0, y/c0) => min(x, y)/c0 if c0 <= 0
min-div-offset: min(x/c0 + c1, y/c0) => min(x + c0*c1, y)/c0 if c0 > 0
max-div-offset: max(x/c0 + c1, y/c0) => max(x + c0*c1, y)/c0 if c0 > 0
min-div-offset-down: min(x/c0 + c1, y/c0) => max(x + c0*c1, y)/c0 if c0 < 0
max-div-offset-down: max(x/c0 + c1, y/c0) => min(x + c0*c1, y)/c0 if c0 < 0
min-floor-div-down: min(x//c0, y//c0) => max(x, y)//c0 if c0 <= 0
max-floor-div-down: max(x//c0, y//c0) => min(x, y)//c0 if c0 <= 0
min-floor-div-offset-down: min(x//c0 + c1, y//c0) => max(x + c0*c1, y)//c0 if c0 < 0
max-floor-div-offset-down: max(x//c0 + c1, y//c0) => min(x + c0*c1, y)//c0 if c0 < 0
min-trunc-div: min(trunc_div(x, c0), trunc_div(y, c0)) => trunc_div(min(x, y), c0) if c0 >= 0
max-trunc-div: max(trunc_div(x, c0), trunc_div(y, c0)) => trunc_div(max(x, y), c0) if c0 >= 0
min-trunc-div-down: min(trunc_div(x, c0), trunc_div(y, c0)) => trunc_div(max(x, y), c0) if c0 <= 0
max-trunc-div-down: max(trunc_div(x, c0), trunc_div(y, c0)) => trunc_div(min(x, y), c0) if c0 <= 0
div-div: x/c0/c1 => x/(c0*c1) if c0 >= 0
trunc-div-twice: trunc_div(trunc_div(x, c0), c1) => trunc_div(x, c0*c1)
trunc-div-factor: trunc_div(x*c0, c1) => trunc_div(x, c1/c0) if c1 % c0 == 0
trunc-div-multiple: trunc_div(x*c0, c1) => x*(c0/c1) if c0 % c1 == 0
trunc-div-small: trunc_div(trunc_mod(x, c0), c1) => 0 if c0/c1 == 0
trunc-mod-twice: trunc_mod(trunc_mod(x, c0), c1) => trunc_mod(x, c1) if c0 != 0 && c0 % c1 == 0
trunc-mod-multiple: trunc_mod(x*c0, c1) => 0 if c0 % c1 == 0
trunc-mod-factor: trunc_mod(x*c0, c1)*c2 => trunc_mod(x, c1/c0)*(c0*c2) if c1 % c0 == 0
trunc-div-cancel: trunc_div(x*y, y*z) => trunc_div(x, z) if y != 0
trunc-div-undo: trunc_div(x*y, y) => x if y != 0
trunc-mod-undo: trunc_mod(x*y, y) => 0
trunc-rejoin: trunc_div(x, y)*y + trunc_mod(x, y) => x if y != 0
trunc-left-over: x - trunc_div(x, y)*y => trunc_mod(x, y) if y != 0
floor-left-over: x - x//y*y => floor_mod(x, y) if y != 0
left-over: x - x/y*y => x % y if y != 0
mod-offset-equal: (x + c0) % c1 == c2 => x % c1 == (c2 - c0) % c1 if c1 != 0 && c2/c1 == 0
"""

_FLOATS = """
float-add-commute: x + y => y + x
float-mul-commute: x*y => y*x
float-mul-one: x*1 => x
float-div-one: x/1 => x
float-sub-zero: x - 0 => x
"""

_INDEX_SORTS = (Sort.INT32, Sort.INT64)
_INTEGER_SORTS = tuple(sort for sort in Sort if sort.is_int)
_FLOAT_SORTS = (Sort.FLOAT32, Sort.FLOAT64)
_GROUPS = (
    (_LOGIC, ()),
    (_SELECTION, _INTEGER_SORTS + _FLOAT_SORTS),
    (_INTEGERS, _INTEGER_SORTS),
    (_INDICES, _INDEX_SORTS),
    (_SYNTHESIZED_LOGIC, ()),
    (_SYNTHESIZED_BITS, _INTEGER_SORTS),
    (_SYNTHESIZED_INDICES, _INDEX_SORTS),
    (_FLOATS, _FLOAT_SORTS),
)


@cache
def shipped_rules() -> RuleSet:
    """Return the rules that ``simplify`` always uses.

    >>> print(shipped_rules()["add-zero"])
    add-zero: (x + 0) => x
    """
    return RuleSet(parse_rules(text, sorts=sorts) for text, sorts in _GROUPS)


def holds_when_wrapping(rule: Rule) -> bool:
    """Tell whether a shipped rule also holds where int32 and int64 wrap."""
    return rule.sorts != _INDEX_SORTS
