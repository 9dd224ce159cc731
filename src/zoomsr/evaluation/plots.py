"""Line plots, saved as image files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from zoomsr.evaluation.scoring import ScoresByMethod
from zoomsr.files import replace_atomically


def draw_curves(
    path: Path, curves: Mapping[str, Sequence[tuple[float, float]]], x_label: str, y_label: str
) -> None:
    """Plot each of `curves`, labelled with its key, and save the figure to `path`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    lines = [axes.plot(*zip(*points, strict=True), marker=".")[0] for points in curves.values()]
    for label in axes.legend(lines, list(curves)).get_texts():
        label.set_parse_math(False)  # a file name may contain "$"
    axes.grid(alpha=0.3)
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:], dpi=120)


def plot_frame_scores(path: Path, scores_by_clip: Mapping[str, list[ScoresByMethod]]) -> None:
    """Plot each frame's WS-PSNR, with one curve for each clip and method."""
    curves = {
        f"{name}: {method}": list(enumerate(row[method]["ws_psnr"] or 0 for row in rows))
        for name, rows in scores_by_clip.items()
        for method in rows[0]
    }
    draw_curves(path, curves, "frame", "WS-PSNR, dB")
