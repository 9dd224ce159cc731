"""The MP4 and EBML editors, on well-formed and malformed data."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path

from helpers import PANORAMA_VIDEO, read_moov_box
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from zoomsr import InputError
from zoomsr.media.boxes import ebml, mp4_boxes
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.read.probe import probe_container

kinds = st.sampled_from([b"trak", b"udta", b"free", b"\xa9nam"])
leaves = st.builds(Mp4Box, kinds, st.binary(max_size=20))


@given(st.lists(leaves))
def test_mp4_children_round_trip(children):
    assert Mp4Box.from_children(b"moov", *children).children == children


@given(st.lists(st.lists(leaves)), leaves)
def test_map_boxes_changes_only_its_path(tracks, added):
    moov = Mp4Box.from_children(
        b"moov",
        Mp4Box(b"mvhd", b"kept"),
        *(Mp4Box.from_children(b"trak", *boxes) for boxes in tracks),
    )
    header, *edited = moov.map_boxes((b"trak",), lambda trak: trak.with_boxes([added])).children
    assert header.body == b"kept"
    expected = [[*(box for box in track if box.kind != added.kind), added] for track in tracks]
    assert [trak.children for trak in edited] == expected


@given(st.binary(max_size=64) | st.lists(st.sampled_from([0, 0, 0, 1, 8, 16, 255])).map(bytes))
def test_malformed_data_yields_only_spans_within_bounds(data):
    end = 0
    for span in mp4_boxes.iter_box_spans(BytesIO(data)):
        assert end == span.start < span.body <= span.end <= len(data)
        end = span.end
    assert all(e.start + len(e.body) <= len(data) for e in ebml.iter_elements(data))


def test_64_bit_and_open_ended_sizes_are_parsed():
    wide = b"\0\0\0\1mdat" + (19).to_bytes(8) + b"abc"
    assert Mp4Box(b"file", wide + b"\0\0\0\0moovrest").children == [
        Mp4Box(b"mdat", b"abc"),
        Mp4Box(b"moov", b"rest"),
    ]


@given(st.lists(leaves, min_size=1))
def test_rewrite_moov_moves_no_sample(added):
    file = BytesIO(original := PANORAMA_VIDEO.read_bytes())
    mp4_boxes.rewrite_moov(file, lambda moov: moov.with_children([*moov.children, *added]))
    assert mp4_boxes.read_moov(file).children == [*read_moov_box(PANORAMA_VIDEO).children, *added]
    samples = list(mp4_boxes.iter_box_spans(file))[-1]
    assert samples.kind == b"mdat"
    assert file.getvalue()[samples.start :] == original[samples.start :]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(32, 3500), st.integers(0, 255)), min_size=1, max_size=8))
def test_corrupt_moov_is_parsed_or_rejected(changes):
    data = bytearray(PANORAMA_VIDEO.read_bytes())
    for offset, value in changes:
        data[offset] = value
    Path("in.mp4").write_bytes(data)
    with suppress(InputError):
        assert min(probe_container(Path("in.mp4")).video_metadata.size) > 0


@given(st.dictionaries(st.sampled_from([0xAE, 0x536E, ebml.TRACKS]), st.binary(max_size=300)))
def test_ebml_elements_round_trip(children):
    assert {
        element.id: element.body for element in ebml.iter_elements(ebml.encode_children(children))
    } == children
