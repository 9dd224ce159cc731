"""Draw `docs/quality-speed.png` from the first table in `docs/results.md`.

Usage: python scripts/plot_results.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    table = re.search(r"(?:^\|.*\n)+", (DOCS / "results.md").read_text("utf-8"), re.MULTILINE)
    header, _, *lines = (re.split(r"\s*\|\s*", line)[1:-1] for line in table[0].splitlines())
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, condition in zip(figure.subplots(1, 2), ("clean", "h264"), strict=True):
        for row in (dict(zip(header, line, strict=True)) for line in lines):
            position, is_ours = (float(row["Speed"]), float(row[condition])), "`" in row["Model"]
            axes.plot(*position, "o", color="tab:blue" if is_ours else "grey")
            axes.annotate(
                row["Model"].strip("`"),
                position,
                (5, 4 if is_ours else -12),
                textcoords="offset points",
            )
        axes.set(xscale="log", xlim=(0.12, 14), title=f"x4, {condition}", ylabel="dB over bicubic")
        axes.set_xticks([0.25, 0.5, 1, 2, 4], ["¼", "½", "1", "2", "4"])
        axes.set_xlabel("speed, against a network of SPANV2's cost")
        axes.minorticks_off()
        axes.margins(y=0.12)
        axes.grid(alpha=0.3)
    figure.savefig(DOCS / "quality-speed.png", dpi=110)


if __name__ == "__main__":
    main()
