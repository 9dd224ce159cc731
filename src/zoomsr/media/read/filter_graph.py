"""FFmpeg filters for decoded frames."""

from fractions import Fraction

import av
import av.filter


def create_filter_graph(template: av.VideoFrame, name: str, arguments: str) -> av.filter.Graph:
    """Return a single-threaded graph of the filter `name`, for frames like `template`."""
    graph = av.filter.Graph()
    graph.threads = 1
    width, height, time_base = template.width, template.height, Fraction(1, 25)
    graph.link_nodes(
        graph.add_buffer(None, width, height, template.format, None, time_base),
        graph.add(name, arguments),
        graph.add("buffersink"),
    ).configure()
    return graph
