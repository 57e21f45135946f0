"""A row of the one table."""

from dataclasses import dataclass, field

INTERFACES = "Stored", "JSON", "CSV", "Parquet", "Client"
COLUMNS = "Case", *INTERFACES, "Fastest peer", "Memory, MB", "Notes"


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


@dataclass
class Row:
    case: str
    peer: str = ""
    notes: str = ""
    memory: tuple[int, ...] = ()  # Ours, and the peer's, in bytes.
    cells: dict[str, str] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)

    def timed(self, interface, ours, theirs=None):
        return self._with(interface, duration(ours), theirs and theirs / ours)

    def rated(self, interface, ours, theirs):
        return self._with(interface, f"{ours:,.0f} /s", ours / theirs)

    def _with(self, interface, figure, ratio):
        self.cells[interface] = f"{figure}, {ratio:.{1 + (ratio < 2)}f}x" if ratio else figure
        self.ratios |= {interface: ratio} if ratio else {}
        return self

    def __str__(self):
        memory = " / ".join(f"{size / 1e6:,.0f}" for size in self.memory)
        return line([self.case, *(self.cells.get(name, "") for name in INTERFACES), self.peer, memory, self.notes])


def line(cells):
    return f"| {' | '.join(cells)} |"
