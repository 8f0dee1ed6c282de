"""Results, and their Markdown table."""

from dataclasses import dataclass

HEADER = "| Work | Database | Tickwheel | Compared with | Ratio | Target | Met |\n" + "|---" * 7 + "|"


@dataclass
class Row:
    """Our figure and, optionally, another to compare it with. None stands for not measured.

    A unit that ends in "/s" is better high and any other low; a ratio above 1 is always in our favour.
    """

    work: str
    unit: str
    ours: float | None
    peer: str = ""
    theirs: float | None = None
    times: float | None = None  # target: the least ratio
    under: float | None = None  # target: a ceiling on our figure
    note: str = ""

    @property
    def ratio(self):
        if self.ours is None or self.theirs is None:
            return None
        above, below = (self.ours, self.theirs) if self.unit.endswith("/s") else (self.theirs, self.ours)
        return above / below if below else None

    @property
    def target(self):
        ratio = self.times and f"{self.times:.3g}x"
        ceiling = self.under and f"under {figure(self.under, self.unit)}"
        return ", ".join(filter(None, [ratio, ceiling]))

    @property
    def met(self):
        if not self.target or self.ours is None or (self.times and self.ratio is None):
            return ""
        too_slow = self.times and self.ratio < self.times
        too_much = self.under and self.ours >= self.under
        return "**no**" if too_slow or too_much else "yes"


def against(work, unit, ours, peers):
    """A row for each (name, figure, least ratio) that was measured, or else one for our figure alone."""
    rows = [Row(work, unit, ours, name, theirs, times) for name, theirs, times in peers if theirs is not None]
    return rows or [Row(work, unit, ours)]


def figure(value, unit):
    if value is None:
        return "-"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def line(database, row):
    cells = [
        row.work,
        database,
        figure(row.ours, row.unit) + (f" ({row.note})" if row.note else ""),
        f"{row.peer}: {figure(row.theirs, row.unit)}" if row.theirs is not None else "",
        f"{row.ratio:,.2f}x" if row.ratio is not None else "",
        row.target,
        row.met,
    ]
    return f"| {' | '.join(cells)} |"


def render(rows):
    measured = [(database, row) for database, row in rows if (row.ours, row.theirs) != (None, None)]
    return "\n".join([HEADER, *(line(database, row) for database, row in measured)])
