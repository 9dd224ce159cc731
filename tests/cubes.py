"""The sample panorama in other projections, rendered by FFmpeg's v360 filter."""

from fractions import Fraction
from functools import cache

import av
from helpers import load_courtyard_image


def apply_v360(frame, options):
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(template=frame, time_base=Fraction(1, 25)),
        graph.add("v360", options),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    return graph.vpull()


@cache
def render_with_v360(projection, width=192, height=128):
    """Return RGB pixels. `projection` is the filter's output format, with any options."""
    frame = av.VideoFrame.from_image(load_courtyard_image().resize((2 * height, height)))
    options = f"e:{projection}:w={width}:h={height}:interp=cubic"
    return apply_v360(frame, options).to_ndarray(format="rgb24")
