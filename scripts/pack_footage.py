"""Copy the training footage with the most weight per byte, up to a budget.

Nothing is re-encoded, because that would blur the ground truth.

Usage: python scripts/pack_footage.py FOOTAGE PACKED [MEGABYTES]
"""

import shutil
import sys
from pathlib import Path

from zoomsr.media.read.frame_reader import is_still
from zoomsr.training.data.footage import compute_sampling_weight
from zoomsr.training.run import find_footage

VIDEO_FRACTION = 0.2  # of the budget; videos are large, but only they have real motion


def select_files(files: list[Path], budget: float) -> list[Path]:
    selected = []
    for path in sorted(files, key=lambda path: path.stat().st_size / compute_sampling_weight(path)):
        if path.stat().st_size <= budget:
            budget -= path.stat().st_size
            selected.append(path)
    return selected


def main(footage: str, packed: str, megabytes: str = "50") -> None:
    files, budget = find_footage([Path(footage)]), float(megabytes) * 1e6
    videos = select_files([path for path in files if not is_still(path)], VIDEO_FRACTION * budget)
    budget -= sum(path.stat().st_size for path in videos)
    stills = select_files([path for path in files if is_still(path)], budget)
    for path in videos + stills:
        copy = Path(packed, path.relative_to(footage))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    print(f"Packed {len(videos)} videos and {len(stills)} stills, of {len(files)} files.")


if __name__ == "__main__":
    main(*sys.argv[1:])
