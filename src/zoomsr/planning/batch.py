"""Many inputs with the same settings, where one input's failure does not stop the others."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from zoomsr.callbacks import Callbacks
from zoomsr.errors import (
    ClusterError,
    DeviceError,
    InputTooLargeError,
    MissingExtraError,
    ModelError,
    SettingsError,
    ZoomsrError,
)
from zoomsr.media.colour_override import ColourOverride
from zoomsr.pipeline.results import Failure, Result
from zoomsr.planning.describe import describe_input
from zoomsr.planning.execution import upscale_file
from zoomsr.planning.inputs import find_inputs
from zoomsr.planning.output_paths import OutputResolver
from zoomsr.planning.planner import JobPlanner
from zoomsr.settings import PathLike, PersonSettings, Settings

# The next input would fail in the same way, so these end the batch.
FATAL_ERRORS = SettingsError, ModelError, DeviceError, ClusterError, MissingExtraError


def create_planner(
    input_paths: Sequence[Path],
    output: PathLike | None,
    settings: Settings,
    person_settings: PersonSettings | None = None,
    blend: str = "detail",
    subdirectories: Mapping[Path, Path] | None = None,
) -> JobPlanner:
    """Validate what all of a command's inputs share, and return the planner of their jobs."""
    ColourOverride.from_settings(settings)
    if settings.scene:
        from zoomsr.stages.scene import validate_scene_paths

        validate_scene_paths(settings.scene)
    references = person_settings.refs if person_settings else ()
    resolver = OutputResolver(output, input_paths, settings, references, subdirectories)
    return JobPlanner(resolver, settings, person_settings, blend)


class Batch:
    """The inputs that `paths` expand to. `notices` describe the files that were left out."""

    def __init__(
        self,
        paths: Sequence[Path],
        output: PathLike | None,
        settings: Settings,
        person_settings: PersonSettings | None = None,
        blend: str = "detail",
        *,
        recursive: bool = False,
        skip_larger: bool = False,
    ) -> None:
        """A lone named input that is larger than requested fails, unless `skip_larger` is set."""
        inputs = find_inputs(paths, recursive, None if output is None else Path(output))
        self.paths, self.notices = inputs.paths, inputs.notices
        self._skips_larger_inputs = skip_larger or len(paths) > 1 or self.paths != list(paths)
        self._planner = create_planner(
            self.paths, output, settings, person_settings, blend, inputs.subdirectories
        )

    def try_upscale(self, path: Path, callbacks: Callbacks) -> Result | Failure:
        """Upscale one of `paths`. Raise only `FATAL_ERRORS` and the exceptions of `callbacks`."""
        callback_errors: list[Exception] = []
        callbacks = Callbacks(
            _record_errors(callbacks.progress, callback_errors),
            _record_errors(callbacks.notice, callback_errors),
        )
        try:
            return upscale_file(path, self._planner, callbacks)
        except Exception as error:
            if error in callback_errors:
                raise
            if reason := self._get_skip_reason(error):
                return Result(path, None, "skipped", None, reason=reason)
            return Failure(path, _to_input_failure(path, error))

    def try_describe(self, path: Path, callbacks: Callbacks) -> dict[str, Any]:
        """Return `describe_input`'s description of one of `paths`, or else why there is none."""
        try:
            return describe_input(path, self._planner, callbacks)
        except Exception as error:
            if reason := self._get_skip_reason(error):
                return {"status": "skipped", "reason": reason}
            return {"error": str(_to_input_failure(path, error))}

    def _get_skip_reason(self, error: Exception) -> str | None:
        is_skipped = isinstance(error, InputTooLargeError) and self._skips_larger_inputs
        return str(error.__cause__ or error) if is_skipped else None


def _to_input_failure(path: Path, error: Exception) -> ZoomsrError:
    """Return `error` as a `ZoomsrError` of the input `path`. Raise it if it is fatal."""
    if isinstance(error, FATAL_ERRORS):
        raise error
    if isinstance(error, ZoomsrError):
        return error
    wrapped = ZoomsrError(f"{path}: internal error: {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


def _record_errors[T](
    callback: Callable[[T], object], errors: list[Exception]
) -> Callable[[T], object]:
    """Return `callback`, wrapped to append each exception that it raises to `errors`."""

    def invoke_callback(event: T) -> object:
        try:
            return callback(event)
        except Exception as error:
            errors.append(error)
            raise

    return invoke_callback
