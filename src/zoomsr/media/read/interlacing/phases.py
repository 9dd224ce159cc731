"""The cadences in which pictures are distributed over fields, and their phases."""

from fractions import Fraction
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from zoomsr.media.read.interlacing.patterns import Pattern
from zoomsr.settings import Fields

Cadence = tuple[int, ...]  # the field count of each picture in one cycle
INTERLACED, PROGRESSIVE, PULLDOWN = (1,), (2,), (2, 3)
CADENCES = PROGRESSIVE, INTERLACED, PULLDOWN, (2, 3, 3, 2), (2, 2, 3, 2, 3)


class Phase(NamedTuple):
    """A stored frame's position in a cadence."""

    cadence: Cadence
    field_offset: int  # of the frame's first field in the cycle
    is_top_first: bool

    @property
    def fields_per_picture(self) -> Fraction:
        return Fraction(sum(self.cadence), len(self.cadence))

    @property
    def is_progressive(self) -> bool:
        """Whether every stored frame is one picture."""
        return self.cadence == PROGRESSIVE and not self.field_offset

    @property
    def name(self) -> Fields:
        if self.cadence == INTERLACED:
            return "top-first" if self.is_top_first else "bottom-first"
        return "progressive" if self.is_progressive else "telecine"

    def starts_picture(self, field: int) -> bool:
        """Return whether `field` does: 0 or 1 in this frame, -2 or -1 in the previous one."""
        return (self.field_offset + field) % sum(self.cadence) in _get_picture_offsets(self.cadence)

    @property
    def pattern(self) -> Pattern:
        """The picture in each field of the previous frame and this one, top field first."""
        pictures = [0, *accumulate(int(self.starts_picture(field)) for field in (-1, 0, 1))]
        return tuple(pictures[n] for n in ((0, 1, 2, 3) if self.is_top_first else (1, 0, 3, 2)))

    def get_next(self) -> Phase:
        """Return the phase of the next stored frame."""
        return self._replace(field_offset=(self.field_offset + 2) % sum(self.cadence))


PHASES = [
    Phase(cadence, field_offset, is_top_first)
    for cadence in CADENCES
    for is_top_first in (True, False)
    for field_offset in range(sum(cadence))
]
IS_PROGRESSIVE = np.array([phase.is_progressive for phase in PHASES])
IS_INTERLACED = np.array([phase.cadence == INTERLACED for phase in PHASES])
IS_TOP_FIRST = np.array([phase.is_top_first for phase in PHASES])
IS_PULLDOWN = np.array([phase.fields_per_picture > 2 for phase in PHASES])
IS_RARE = (
    np.array([phase.cadence not in (INTERLACED, PULLDOWN) for phase in PHASES]) & ~IS_PROGRESSIVE
)


@cache
def _get_picture_offsets(cadence: Cadence) -> frozenset[int]:
    return frozenset(sum(cadence[:count]) for count in range(len(cadence)))
