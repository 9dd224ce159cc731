"""The ways in which pictures can be distributed over the four fields of two consecutive frames."""

# The picture in the previous top and bottom field, and in the current top and bottom field.
# Pictures are numbered in display order, and CUT is added to those that follow an edit.
Pattern = tuple[int, ...]
CUT = 10

PROGRESSIVE_PATTERN = 0, 0, 1, 1
# By whether the previous and the current frame each have two pictures. The order is not detected.
CUT_PATTERNS = {
    (False, False): PROGRESSIVE_PATTERN,
    (False, True): (0, 0, CUT, CUT + 1),
    (True, False): (0, 1, CUT, CUT),
    (True, True): (0, 1, CUT, CUT + 1),
}
# The order of the network's outputs. Each line has the top field first, then the bottom field.
PATTERNS: tuple[Pattern, ...] = (
    *CUT_PATTERNS.values(),
    *((0, 1, 2, 3), (1, 0, 3, 2)),  # interlaced
    *((0, 1, 1, 2), (1, 0, 2, 1)),  # a picture spans both frames
    *((0, 0, 0, 1), (0, 0, 1, 0)),  # the current frame repeats a field
    *((0, 1, 1, 1), (1, 0, 1, 1)),  # the current frame repeats a field, and completes its picture
)
