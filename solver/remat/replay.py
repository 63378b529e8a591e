"""The checker of node schedules: it follows values, copies and writes as a real run would."""

from collections import Counter
from collections.abc import Iterable, Sequence

from factfold.ir import Need, Value

from .errors import PlanError
from .footprints import Footprint, Footprints
from .search.simulator import Lifetime


def replay(
    footprints: Footprints, parts: Sequence[Sequence[str]], held: Sequence[Sequence[Value]]
) -> list[Lifetime]:
    """Return every copy that a schedule makes; ``held`` must exist as each part ends.

    Raise PlanError unless each step sees the contents that it sees in the graph's own order.
    """
    run = _Replay(footprints)
    for part, (names, values) in enumerate(zip(parts, held, strict=True)):
        for name in names:
            run.run(footprints.by_name[name])
        for value in values:
            run.check_current(value, f"the end of part {part}")
        run.touch(footprints.held_by(values))
    run.touch(footprints.allocations.escaped)
    return [Lifetime(*copy) for copy in run.copies]


class _Replay:
    def __init__(self, footprints: Footprints) -> None:
        self._holds = footprints.holds
        self._step = -1
        self._made_at: dict[str, int] = {}
        self._remade_at: dict[int, int] = {}
        self._newest: dict[int, list[int]] = {}
        self.copies: list[list[int]] = []
        # A storage's version is the number of writes to its present copy.
        self._versions: Counter[str] = Counter()
        self._expected: dict[str, dict[str, int]] = {}
        for name, footprint in footprints.by_name.items():
            if touched := footprint.reads | footprint.writes:
                self._expected[name] = {storage: self._versions[storage] for storage in touched}
                self._versions.update(footprint.writes)
        self._versions.clear()

    def run(self, footprint: Footprint) -> None:
        self._step += 1
        name = footprint.node.name
        where = f"step {self._step}: {name!r}"
        for value, need in footprint.needs:
            if need >= Need.DATA or value.name not in self._made_at:
                self.check_current(value, where)
        for storage, version in self._expected.get(name, {}).items():
            if self._versions[storage] != version:
                raise PlanError(
                    f"{where} must see {storage!r} after {version} writes to it, but here it has "
                    f"had {self._versions[storage]}"
                )
        self.touch(footprint.uses)
        for storage in footprint.writes:
            self._versions[storage] += 1
        for storage in footprint.creates:
            self._versions[storage] = 0
        for buffer in footprint.makes:
            if buffer in self._newest:
                self._remade_at[buffer] = self._step
            self._newest[buffer] = [buffer, self._step, self._step]
            self.copies.append(self._newest[buffer])
        for value in footprint.node.outputs:
            self._made_at[value.name] = self._step

    def check_current(self, value: Value, where: str) -> None:
        made_at = self._made_at.get(value.name)
        if made_at is None:
            raise PlanError(f"{where} needs {value.name!r}, which has not been computed")
        if any(self._remade_at.get(buffer, 0) > made_at for buffer in self._holds[value.name]):
            raise PlanError(
                f"{where} needs {value.name!r}, whose storage has been recomputed since: "
                "recompute its node too"
            )

    def touch(self, buffers: Iterable[int]) -> None:
        for buffer in buffers:
            if buffer in self._newest:
                self._newest[buffer][2] = self._step
