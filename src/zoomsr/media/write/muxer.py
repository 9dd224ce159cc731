"""Write one output container: its streams, metadata and chapters."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from zoomsr.media.boxes import matroska, mp4_boxes, spherical
from zoomsr.media.containers import Packet, open_output, read_first_packet
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.write import formats, metadata, mp4, mp4_extras
from zoomsr.media.write.codecs import EncoderConfig
from zoomsr.media.write.conversions import Conversion, RemuxContext, StreamAction
from zoomsr.media.write.output_timeline import TimeRange
from zoomsr.media.write.passthrough import PassthroughStream
from zoomsr.media.write.stream_plan import StreamPlan
from zoomsr.media.write.video_stream import UpscaledStream

STANDARD_MP4_TAGS = {  # each has a box of its own
    *("title", "artist", "album", "album_artist", "composer", "date", "comment", "genre"),
    *("copyright", "description", "synopsis", "location", "creation_time", "encoder", "timecode"),
}
MATROSKA_OPTIONS = {
    "avoid_negative_ts": "disabled",  # audio may start before 0
    "write_crc32": "0",  # editing the header would invalidate the checksums
    "default_mode": "passthrough",
}
# The packets arrive sorted, so a pipe's muxer need not wait for sparse streams or fill a cluster.
PIPE_OPTIONS = {"max_interleave_delta": "1", "flush_packets": "1"}


@dataclass(frozen=True)
class MuxerConfig:
    """The contents of an output, apart from its packets."""

    source: ContainerMetadata | None
    encoder_config: EncoderConfig
    stream_plan: StreamPlan
    time_range: TimeRange
    time_base: Fraction  # of the video timestamps
    skipped_seconds: Fraction  # of video before `time_range`
    max_packet_count: int | None  # of all streams, if it is known


@contextmanager
def open_muxer(
    config: MuxerConfig, first_chunk: Path, destination: Path | BinaryIO
) -> Iterator[Muxer]:
    """Yield a muxer that has written its header, and finalize `destination` on exit."""
    source, plan, is_file = config.source, config.stream_plan, isinstance(destination, Path)
    with ExitStack() as stack:
        container = stack.enter_context(formats.open_all_streams(source)) if source else None
        file = (
            stack.enter_context(destination.open("w+b"))
            if isinstance(destination, Path)
            else destination
        )
        header_editor = matroska.HeaderEditor(file)
        sink = header_editor if plan.format.is_matroska and not is_file else destination
        options, reserved_bytes = _build_muxer_options(config, container, is_file)
        with open_output(sink, plan.format.muxer, **options) as output:
            muxer = Muxer(config, container, output, header_editor, first_chunk)
            stack.callback(muxer.close)
            if reserved_bytes:
                muxer.video.stream.metadata["handler_name"] = "#" * reserved_bytes
                muxer.mp4_edits.has_padded_handler = True
            output.start_encoding()  # this finalizes each stream's time base
            yield muxer
        if plan.format.is_mp4:
            muxer.finalize_mp4(file)
        elif plan.format.is_matroska and is_file:
            header_editor.edit_in_place()


def _build_muxer_options(
    config: MuxerConfig, container: InputContainer | None, is_file: bool
) -> tuple[dict[str, str], int]:
    """Return the muxer's options, and the bytes that must be reserved inside an MP4's `moov`."""
    source, container_format = config.source, config.stream_plan.format
    if container_format.is_matroska:
        return MATROSKA_OPTIONS | ({} if is_file else PIPE_OPTIONS | {"cluster_time_limit": "0"}), 0
    if not container_format.is_mp4:
        options = {"strict": "unofficial"} if container_format.muxer == "yuv4mpegpipe" else {}
        return options | ({} if is_file else PIPE_OPTIONS), 0
    timescale, metadata_bytes = config.time_base.denominator, 0
    options = {
        "use_stream_ids_as_track_ids": "1",
        "movie_timescale": str(min(timescale * -(-1000 // timescale), 90000)),
        "movflags": "write_colr",
    }
    if source and container:
        tag_sets = [owner.metadata for owner in (container, *container.streams)]
        tag_sets += [chapter["metadata"] for chapter in container.chapters()]
        metadata_bytes = sum(128 + 4 * len(k + v) for tags in tag_sets for k, v in tags.items())
        covers = list(filter(formats.is_cover_art, container.streams))
        metadata_bytes += sum(len(read_first_packet(source.path, cover.index)) for cover in covers)
        if source.moov:
            options["write_tmcd"] = "0"  # the input's timecode track is copied
        elif not covers and not STANDARD_MP4_TAGS.issuperset(map(str.lower, container.metadata)):
            options["movflags"] += "+use_metadata_tags"
    if not config.stream_plan.options.target.edit_lists:
        options |= {"use_editlist": "0", "avoid_negative_ts": "disabled"}
        options["movflags"] += "+negative_cts_offsets"
    video_metadata = config.encoder_config.video_metadata
    moov_size = mp4.estimate_moov_size(
        source, video_metadata, config.max_packet_count or 0, metadata_bytes
    )
    if config.max_packet_count is not None:  # `moov` is reserved at the start, so no data moves
        return options | {"moov_size": str(moov_size)}, 0
    return options | {"movflags": options["movflags"] + "+faststart"}, moov_size


class Muxer:
    """The streams of an open output. `container` is the input, if it has one."""

    def __init__(
        self,
        config: MuxerConfig,
        container: InputContainer | None,
        output: OutputContainer,
        header_editor: matroska.HeaderEditor,
        first_chunk: Path,
    ) -> None:
        self._config, self._output, self._header_editor = config, output, header_editor
        self.container, plan = container, config.stream_plan
        self.passthrough: dict[int, PassthroughStream] = {}  # by input stream index
        self.output_ids: dict[int, int] = {}  # an MP4's track IDs, or else stream indices; likewise
        self.mp4_edits = mp4.TrackEdits(is_flat_view=bool(plan.options.view_yaw))
        if not (source := config.source) or not container:
            self._add_video(first_chunk, None)
            return
        for stream in container.streams:
            conversion = plan.conversions.get(stream.index)
            if stream.index == source.stream_index:
                self._add_video(first_chunk, stream)
            elif conversion and conversion.action is not StreamAction.ATTACH:
                self._add_passthrough(stream, conversion, source)
        for index, conversion in plan.conversions.items():
            if conversion.action is StreamAction.ATTACH:
                self._attach_cover_art(container.streams[index], source)
        self._copy_container_metadata(container, source)

    def write_packets(self, packets: Iterable[Packet]) -> None:
        """Mux `packets`, which are sorted by DTS."""
        for packet in packets:
            self._output.mux(packet)

    def close(self) -> None:
        for passthrough in self.passthrough.values():
            passthrough.close()

    def finalize_mp4(self, file: BinaryIO) -> None:
        """Restore the boxes and the trailer that the muxer did not write to the finished `file`."""
        source, edits = self._config.source, self.mp4_edits
        for index, passthrough in self.passthrough.items():
            if passthrough.has_hidden_frames:
                edits.durations[self.output_ids[index]] = passthrough.duration_seconds
        video_metadata = self._config.encoder_config.video_metadata
        mp4_boxes.rewrite_moov(
            file, lambda moov: mp4.restore_boxes(moov, source, video_metadata, edits)
        )
        if source and source.moov:
            trailer = self._config.stream_plan.copies_trailer
            mp4_extras.append_extras(
                source.path, file, trailer=trailer, spherical=not edits.is_flat_view
            )

    def list_warnings(self) -> Iterator[str]:
        """Yield a message for each loss that only muxing could reveal."""
        plan = self._config.stream_plan
        for index, passthrough in self.passthrough.items():
            description = plan.descriptions[index]
            if passthrough.rejected_count:
                yield f"{description} has {passthrough.rejected_count} corrupt packets, now omitted"
            if not passthrough.written_count and plan.format.is_mp4:  # MP4 has no empty tracks
                yield f"{description} has no packets in the selected range, so it is omitted"
        if self.video.packet_count != self.video.frame_count:
            yield (
                f"its {self.video.frame_count} frames are repeated or dropped to give"
                f" {self.video.packet_count} at a constant frame rate"
            )
        if warning := self.video.check_bit_rate():
            yield warning

    def _assign_id(self, added: Stream, stream: Stream | None) -> int:
        """Set the MP4 track ID of `added`, and return the number that identifies it in the file."""
        if not self._config.stream_plan.format.is_mp4:
            return added.index
        source = self._config.source
        added.id = (
            1 if stream is None else stream.id if source and source.moov else stream.index + 1
        )
        return added.id

    def _update_metadata(self, tags: metadata.Metadata) -> metadata.Metadata:
        assert self._config.source
        return metadata.update_metadata(
            tags, self._config.skipped_seconds, self._config.source.frame_rate
        )

    def _add_video(self, first_chunk: Path, source_stream: Stream | None) -> None:
        config, source = self._config, self._config.source
        video_metadata = config.encoder_config.video_metadata
        self.video = UpscaledStream(
            self._output, first_chunk, config.encoder_config, config.stream_plan, config.time_base
        )
        added = self.video.stream
        self.video_id = self.mp4_edits.video = self._assign_id(added, source_stream)
        source_size = source.video_metadata.size if source else video_metadata.size
        if video_metadata.display_matrix:
            matrix = list(video_metadata.display_matrix)
            for index in (6, 7):  # the translation, in 1/65536 pixels
                matrix[index] = min(
                    matrix[index] * video_metadata.size.width // source_size.width, 2**31 - 1
                )
            added.set_display_matrix(matrix)
        added.disposition = source_stream.disposition if source_stream else Disposition.default
        if source_stream:
            added.metadata.update(self._update_metadata(source_stream.metadata))
        if not config.stream_plan.format.is_matroska:
            return
        v2_metadata = None
        if video_metadata.spherical and not video_metadata.spherical.is_vexu_only:
            sphere = spherical.scale_spherical_metadata(
                video_metadata.spherical, source_size, video_metadata.size
            )
            if sphere.v1_xml:
                added.metadata[spherical.V1_TAG] = sphere.v1_xml.strip(b"\0").decode(
                    errors="replace"
                )
            # V2 would override the initial view of a file that had only V1.
            v2_metadata = (
                None if sphere.v1_only and source and source.demuxer == "matroska" else sphere
            )
        added.metadata["title"] = self._header_editor.reserve_video(
            replace(video_metadata, spherical=v2_metadata),
            added.metadata.get("title"),
            is_webm=config.stream_plan.format.muxer == "webm",
        )

    def _add_passthrough(
        self, stream: Stream, conversion: Conversion, source: ContainerMetadata
    ) -> None:
        plan, edits = self._config.stream_plan, self.mp4_edits
        context = RemuxContext(
            source, self._output, plan.format, plan.options, self._config.time_range
        )
        passthrough = self.passthrough[stream.index] = PassthroughStream(
            stream, conversion, context
        )
        track_id = self.output_ids[stream.index] = self._assign_id(passthrough.stream, stream)
        is_opaque = conversion.action is StreamAction.COPY_OPAQUE
        if is_opaque and plan.format.is_matroska:
            entry = matroska.read_track_entries(source.path)[stream.index]
            passthrough.stream.metadata["title"] = self._header_editor.reserve_copy(entry)
        # FFmpeg converts a DVD subtitle palette to RGB and back, which changes it.
        if is_opaque or formats.get_codec_name(stream, source) == "dvd_subtitle":
            edits.opaque.add(track_id)
        if conversion.downmix:
            edits.downmixed.add(track_id)
        if stream.type == "subtitle" and not stream.disposition & Disposition.default:
            edits.disabled.add(track_id)

    def _attach_cover_art(self, stream: Stream, source: ContainerMetadata) -> None:
        assert stream.codec_context
        subtype = stream.codec_context.name.replace("mjpeg", "jpeg")
        name = stream.metadata.get("filename", f"cover.{subtype.replace('jpeg', 'jpg')}")
        self._output.add_attachment(
            name, f"image/{subtype}", read_first_packet(source.path, stream.index)
        )

    def _copy_container_metadata(
        self, container: InputContainer, source: ContainerMetadata
    ) -> None:
        plan = self._config.stream_plan
        tags = metadata.read_recording_date(source) | self._update_metadata(container.metadata)
        if source.moov and plan.format.is_matroska and (xmp := mp4_extras.read_xmp(source)):
            xmp = mp4_extras.remove_spherical_properties(xmp) if plan.options.view_yaw else xmp
            tags["XMP"] = xmp.strip(b"\0").decode(errors="replace")
        self._output.metadata.update(tags)
        chapters = list(metadata.trim_chapters(container.chapters(), self._config.time_range))
        if chapters and plan.matroska_chapters:
            placeholder = self._header_editor.reserve_chapters(plan.matroska_chapters)
            chapters[0]["metadata"] = chapters[0]["metadata"] | {"title": placeholder}
        self._output.set_chapters(chapters)
