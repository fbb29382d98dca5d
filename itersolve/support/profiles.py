"""Where the time goes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from itersolve.support.tables import html_table, printable, table


@dataclass(frozen=True)
class StageTime:
    name: str
    count: int
    seconds: float
    """Of all its runs together."""
    share: float


@dataclass(frozen=True)
class Profile:
    """Each stage's time, count and share. Iterate over it for the stages, or print it for a table."""

    _stages: tuple[StageTime, ...]

    def __iter__(self) -> Iterator[StageTime]:
        return iter(self._stages)

    def __repr__(self) -> str:
        return table(self._cells())

    def _repr_html_(self) -> str:
        return html_table(self._cells())

    def _cells(self) -> list[Sequence[str]]:
        rows: list[Sequence[str]] = [("stage", "count", "time", "µs each", "share")]
        for stage in self._stages:
            each = f"{1e6 * stage.seconds / stage.count:,.1f}" if stage.count else "-"
            name = printable(stage.name)
            rows.append((name, f"{stage.count:,}", f"{1e3 * stage.seconds:,.3f} ms", each, f"{stage.share:.0%}"))
        return rows


class Stopwatch:
    """Collects a profile. Stages are told apart by identity, because two may have one name."""

    def __init__(self) -> None:
        self._stages: dict[object, tuple[str, int, float]] = {}

    def add(self, stage: object, name: str, seconds: float, count: int = 1) -> None:
        _, earlier_count, earlier_seconds = self._stages.get(stage, (name, 0, 0.0))
        self._stages[stage] = name, earlier_count + count, earlier_seconds + seconds

    def profile(self) -> Profile:
        total = sum(seconds for _, _, seconds in self._stages.values()) or 1.0
        return Profile(
            tuple(StageTime(name, n, seconds, seconds / total) for name, n, seconds in self._stages.values())
        )
