"""Training examples for `train_blend.py`: a degraded, upscaled clip with aligned references.

No body is fitted and no photograph is registered. Initial maps are given a similar error instead.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from blend_lettering import Sign
from numpy.random import Generator

from zoomsr.device_spec import CPU
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import CB, CR, LUMA, Frame, Size
from zoomsr.imaging.projection import FLAT
from zoomsr.imaging.regions import Region
from zoomsr.media.read.frame_reader import read_frames
from zoomsr.planning.model_selection import find_model
from zoomsr.reference.agreement import ResidualBands, compute_residual_bands
from zoomsr.reference.alignment import AlignmentTarget, Reference
from zoomsr.reference.eye_view import EyeView, Residual
from zoomsr.reference.flow import compute_dense_flow
from zoomsr.reference.maps import (
    apply_high_pass,
    blur_image,
    make_pixel_grid,
    resize_image,
    sample_image,
    scale_coordinates,
)
from zoomsr.stages.upscale import UpscaleStage
from zoomsr.training.data import conditions, motion
from zoomsr.training.data.degrade import Degradation

FRAME_COUNT, TARGET_INDEX = 8, 4
PATCH_SIZES = {1.5: 96, 2: 96, 3: 120, 4: 128, 8: 192}  # by scale, in output pixels
HEAD_PATCH_SIZE = 80
DETAIL_PROBABILITIES = {0: 0.75, None: 0.25}  # None is the default
MODEL_PROBABILITIES = {"balanced": 0.7, "fast": 0.15, "best": 0.15}
BLUR_PROBABILITY = 0.12  # of defocus or motion blur that is in the ground truth too


class Distribution(NamedTuple):
    """The probability of each choice, for one kind of subject."""

    is_deformable: bool
    scales: dict[float, float]
    reference_counts: dict[int, float]
    conditions: dict[str, float]
    map_error: float  # the mean, in output pixels
    sign_probability: float  # in a synthetic clip
    text_penalty: float  # the loss for modifying changed characters, per unit of their error


RARE_CONDITIONS = {"aliased": 0.06, "noisy": 0.03, "broadcast": 0.02}
SCENE = Distribution(
    False,
    {1.5: 0.05, 2: 0.2, 3: 0.04, 4: 0.65, 8: 0.06},
    {1: 0.8, 2: 0.13, 3: 0.07},
    {"clean": 0.1, "compressed": 0.7, "soft": 0.09, **RARE_CONDITIONS},
    0.4,
    0.6,
    1.5,
)
BODY = Distribution(
    True,
    {1.5: 0.02, 2: 0.1, 3: 0.03, 4: 0.65, 8: 0.2},
    {1: 0.05, 3: 0.3, 4: 0.25, 5: 0.25, 7: 0.15},
    {"clean": 0.39, "compressed": 0.5, **RARE_CONDITIONS},
    2.5,
    0.2,
    0.4,  # a body seldom aligns down to the noise level, so a higher one rejects true detail
)


class ReferenceView(NamedTuple):
    rgb: NDArray
    coordinates: NDArray  # the approximate position in `rgb` of each target pixel


class Example(NamedTuple):
    bands: ResidualBands
    target: Residual  # the ground truth minus the upscaled frame
    weights: NDArray  # of each pixel in the loss
    changed_mask: NDArray  # the characters that differ in the references
    text_penalty: float


class ExampleGenerator:
    def __init__(self, distribution: Distribution, rng: Generator) -> None:
        self._distribution, self._rng = distribution, rng
        self._is_deformable = distribution.is_deformable
        self._scale = self._sample_choice(distribution.scales)
        self._reference_count = self._sample_choice(distribution.reference_counts)
        self._size = PATCH_SIZES[self._scale]
        if self._scale == 4 and rng.random() < 0.12:
            self._size = HEAD_PATCH_SIZE
        self._grid = make_pixel_grid((self._size, self._size))

    def sample_from_video(self, frames: NDArray) -> Example:
        """Use other frames as references. For a body, prefer a patch with motion."""
        rng, size = self._rng, self._size
        target_index = rng.integers(TARGET_INDEX, len(frames) - TARGET_INDEX)
        clip_range = slice(target_index - TARGET_INDEX, target_index + TARGET_INDEX)
        thumbnails = frames[:, ::4, ::4, 1]
        if self._is_deformable:
            saliency = cv2.absdiff(*thumbnails[clip_range][[0, -1]]).astype(np.float32)
        else:
            saliency = np.abs(cv2.Laplacian(thumbnails[target_index], cv2.CV_32F))
        odds = blur_image(saliency, 8)[size // 8 : -size // 8, size // 8 : -size // 8].astype(float)
        odds = odds ** (3 if self._is_deformable else 1) + 1e-3
        position = rng.choice(odds.size, p=odds.ravel() / odds.sum())
        top, left = (4 * int(n) for n in np.unravel_index(position, odds.shape))
        grid, views = self._grid + np.float32([left, top]), []
        for view_index in range(self._reference_count):
            if view_index == 0 or rng.random() < 0.4:
                offset = rng.choice([-1, 1]) * int(8 * 10 ** rng.random())
            frame_index = (target_index + offset + view_index % 3) % len(frames)
            flow = compute_dense_flow(thumbnails[target_index], thumbnails[frame_index], 8, 0)
            sigma = size / (rng.uniform(8, 40) if self._is_deformable else 3)
            coordinates = grid + blur_image(4 * sample_image(flow, grid / 4), sigma)
            origin = np.maximum(coordinates.min((0, 1)) - 32, 0).astype(int)
            origin = np.minimum(origin, np.array(frames.shape[2:0:-1]) - size)
            crop = frames[frame_index, origin[1] :, origin[0] :][: size + 96, : size + 96]
            views.append(ReferenceView(crop, coordinates - origin.astype(np.float32)))
        clip = frames[clip_range, top : top + size, left : left + size]
        motion_mask = blur_image(cv2.absdiff(clip[0], clip[-1])[..., 1].astype(np.float32), 10) / 5
        return self._build_example(clip, views, motion_mask.clip(0, 1), 0 * motion_mask)

    def sample_from_images(self, images: list[NDArray]) -> Example:
        """Synthesize a foreground that deforms and blurs, over a background that partly changes."""
        rng, grid, sample_field = self._rng, self._grid, self._sample_field
        foreground, background, wrinkles = (self._sample_crop(images) for _ in range(3))
        foreground = rng.uniform(20, 120) + rng.uniform(0.2, 0.7) * (foreground - foreground.min())
        wrinkles = apply_high_pass(wrinkles, 4)
        level_set = sample_field(4, 1) + (0.3 if self._is_deformable else rng.uniform(-2.5, -0.3))
        dissimilarity = rng.random() ** 1.5
        changed_mask, reference_front, reference_back = 0 * level_set, foreground, background
        if rng.random() < self._distribution.sign_probability:
            sign = Sign(self._size, self._scale, rng)
            layer = foreground if self._is_deformable else background
            layers = (sign.draw_onto(layer, is_reference=flag) for flag in (False, True))
            if self._is_deformable:
                foreground, reference_front = layers
            else:
                background, reference_back = layers
            changed_mask = sign.changed_mask * ((level_set > 0) == self._is_deformable)

        def composite(
            coordinates: NDArray, front: NDArray, back: NDArray, blur: NDArray
        ) -> NDArray:
            alpha = (_warp_image(level_set, coordinates) * 30).clip(0, 1)[..., None]
            front = sum(_warp_image(front, coordinates + blur * t) for t in (-1, 0, 1)) / 3
            return self._add_noise(back + alpha * (front - back))

        velocity, motion_blur = (sample_field(3, rng.exponential(mean), 2) for mean in (2.5, 0.7))
        pan = rng.normal(0, 1.5, 2).astype(np.float32) * (rng.random() < 0.5)
        clip = [
            composite(
                grid + velocity * n,
                foreground,
                _warp_image(background, grid + pan * n),
                motion_blur,
            )
            for n in range(-TARGET_INDEX, TARGET_INDEX)
        ]
        views = []
        for view_index in range(self._reference_count):
            if view_index == 0 or not self._is_deformable or rng.random() < 0.5:
                warp = sample_field(5, 3 * dissimilarity, 2) + sample_field(16, dissimilarity, 2)
                wrinkle_gain = dissimilarity * sample_field(4, 0.5)[..., None]
                front = reference_front * (1 + sample_field(5, 0.08 * dissimilarity)[..., None])
                front += wrinkle_gain * np.roll(wrinkles, 17 * view_index, 0)
                back = self._perturb_background(reference_back, images)
            if not self._is_deformable and rng.random() < 0.7:  # the occluder is elsewhere
                warp = warp + rng.normal(0, 25, 2).astype(np.float32)
            view_blur = sample_field(2, rng.exponential(0.7), 2)
            rgb = composite(grid + warp + sample_field(6, 0.7, 2), front, back, view_blur)
            views.append(ReferenceView(rgb, grid))
        mask = (level_set * 10 + 1).clip(0, 1)
        return self._build_example(np.array(clip), views, mask, changed_mask)

    def _perturb_background(self, background: NDArray, images: list[NDArray]) -> NDArray:
        """Return the background at another time: with wind, parallax or other lighting."""
        rng, sample_field = self._rng, self._sample_field
        if rng.random() < (0.4 if self._is_deformable else 0.05):
            return self._sample_crop(images)
        coordinates = self._grid + rng.uniform(-1, 1, 2).astype(np.float32)
        if self._is_deformable:
            coordinates += rng.normal(0, 8, 2).astype(np.float32) * (rng.random() < 0.6)
        if rng.random() < 0.35:
            wind = sample_field(rng.integers(8, 50), rng.exponential(1), 2)
            coordinates += wind * sample_field(4, 1.5).clip(0, 1)[..., None]
        if rng.random() < 0.3:
            disparity = (sample_field(4, 1) * rng.uniform(1, 30)).clip(0, 1)[..., None]
            coordinates += disparity * rng.normal(0, 2.5, 2).astype(np.float32)
        result = _warp_image(background, coordinates, cv2.INTER_LANCZOS4)
        if rng.random() < 0.3:
            shading = (sample_field(5, 1) * rng.uniform(0.3, 10)).clip(-1, 1)[..., None]
            result *= 1 + rng.uniform(0, 0.3) * shading
        return result

    def _blur_clip(self, clip: NDArray) -> NDArray:
        """Return `clip` with defocus or motion blur, everywhere or in a part of the frame."""
        rng = self._rng
        sigmas = rng.uniform(0.15, 1.1) * self._scale * np.array([1, rng.choice([1, 1, 0.1])])
        sigma_x, sigma_y = rng.permutation(sigmas)
        blurred = np.array([cv2.GaussianBlur(rgb, (0, 0), sigma_x, sigmaY=sigma_y) for rgb in clip])
        alpha = (self._sample_field(3, 3) + rng.choice([0, 20])).clip(0, 1)[..., None]
        return clip + alpha * (blurred.astype(np.float32) - clip)

    def _build_example(
        self, clip: NDArray, views: list[ReferenceView], mask: NDArray, changed_mask: NDArray
    ) -> Example:
        rng, size, degradation = self._rng, self._size, self._sample_degradation()
        if rng.random() < BLUR_PROBABILITY:
            clip = self._blur_clip(clip)
        pixel_format, rgb = degradation.pixel_format, np.moveaxis(clip.astype(np.float32), -1, 0)
        ground_truth = np.stack(colour.rgb_to_ycbcr(*rgb, pixel_format), 1).round().astype(np.uint8)
        luma, chroma = degradation.apply(ground_truth, round(size / self._scale), rng)
        frames = [
            Frame(index, {LUMA: y, CB: cb, CR: cr}, pixel_format)
            for index, (y, (cb, cr)) in enumerate(zip(luma, chroma, strict=True))
        ]
        model, detail = map(self._sample_choice, (MODEL_PROBABILITIES, DETAIL_PROBABILITIES))
        backend = _load_backend(find_model(model, self._scale), detail)
        indices = range(TARGET_INDEX - backend.radius, TARGET_INDEX + backend.radius + 1)
        window = tuple(frames[n if 0 <= n < FRAME_COUNT else TARGET_INDEX] for n in indices)
        output_format = OutputFormat(Size(size, size), pixel_format, FLAT)
        upscaled = backend.upscale_frame(window, output_format)
        patch = EyeView(frames[TARGET_INDEX], upscaled, output_format, 0).read_patch(
            Region(0, size, 0, size)
        )
        true_luma, *true_chroma = ground_truth[TARGET_INDEX]
        true_chroma = np.array([degradation.downscale_chroma(plane, size) for plane in true_chroma])
        residual = Residual(true_luma - patch.luma, true_chroma - patch.chroma)
        if rng.random() < 0.04:
            patch, residual = patch._replace(chroma=None), residual._replace(chroma=None)

        shape = (size // patch.cell_size,) * 2
        weights = 0.1 + 0.9 * mask if self._is_deformable else np.ones_like(mask)
        target = AlignmentTarget(patch, resize_image(weights, shape), self._is_deformable)
        if self._is_deformable and rng.random() < 0.35:  # one image, with several initial maps
            views = views[:1] * len(views)
        references, seed = [], rng.integers(1 << 30)
        for view in views:
            reference, coordinates = _simulate_camera(view, patch.cell_size, seed)
            deviation = rng.exponential(self._distribution.map_error)
            error = self._sample_field(4 if self._is_deformable else 2, deviation, 2)
            valid_mask = None
            if rng.random() < 0.15:
                valid_mask = resize_image(self._sample_field(3, 2), shape) + rng.uniform(-2, 2)
                valid_mask = valid_mask.clip(0, 1)
            initial_map = resize_image(coordinates + error, shape)
            aligner = target
            if self._is_deformable and len(references) == 1:  # as `compute_mesh_warps` does
                aligner = AlignmentTarget(patch, target.mask, is_deformable=False)
            references.append(aligner.align_reference(reference, initial_map, valid_mask))
        bands = ResidualBands(*_to_float16(compute_residual_bands(target, references)))
        arrays = Residual(*_to_float16(residual)), *_to_float16((weights, changed_mask))
        return Example(bands, *arrays, self._distribution.text_penalty)

    def _sample_degradation(self) -> Degradation:
        condition = self._sample_choice(self._distribution.conditions)
        while True:
            degradation = conditions.draw_degradation(
                condition, 2 if self._scale <= 2 else 4, self._rng
            )
            # x265 corrupts memory on frames as small as these.
            if all(compression.codec != "hevc" for compression in degradation.compressions):
                return degradation

    def _add_noise(self, image: NDArray) -> NDArray:
        noise = self._rng.standard_normal((*image.shape[:2], 1), np.float32)
        return cv2.convertScaleAbs((image + noise).clip(0))

    def _sample_crop(self, images: list[NDArray]) -> NDArray:
        image, size = images[self._rng.integers(len(images))], self._size
        top, left = motion.pick_textured_corner(image[..., 1], size, self._rng)
        return image[top : top + size, left : left + size].astype(np.float32)

    def _sample_field(self, grid_size: int, deviation: float, channels: int = 1) -> NDArray:
        """Return smooth noise, interpolated from `grid_size` squared normal samples."""
        coarse = self._rng.normal(0, deviation, (grid_size, grid_size, channels)).astype(np.float32)
        return cv2.resize(coarse, (self._size, self._size), interpolation=cv2.INTER_CUBIC)

    def _sample_choice[T](self, probabilities: dict[T, float]) -> T:
        index = self._rng.choice(len(probabilities), p=list(probabilities.values()))
        return list(probabilities)[index]


@cache
def _load_backend(model_path: Path, detail: float | None) -> Backend:
    """Return the backend from an unbounded cache: compiling one takes as long as many examples."""
    return UpscaleStage(model_path, detail=detail).load_model(CPU)


def _simulate_camera(view: ReferenceView, cell_size: int, seed: int) -> tuple[Reference, NDArray]:
    """Return `view` and its map with another camera's blur, resolution, colours and compression."""
    rgb, zoom, rng = view.rgb, 1.0, np.random.default_rng(seed)
    if rng.random() < 0.14:
        sigma_x, sigma_y = rng.uniform(0.08, 0.7) * cell_size * rng.uniform(0.5, 1.3, 2)
        rgb = cv2.GaussianBlur(rgb, (0, 0), sigma_x, sigmaY=sigma_y)
    if rng.random() < 0.6:
        zoom = rng.uniform(1, 1.7) if rng.random() < 0.85 else rng.uniform(0.35, 1)
        interpolation = cv2.INTER_LANCZOS4 if zoom > 1 else cv2.INTER_AREA
        rgb = cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=interpolation)
        gains = np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.05, 3))
        curve = 255 * gains * np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, 0.15))
        rgb = cv2.LUT(rgb, curve.round().clip(0, 255).astype(np.uint8)[:, None])
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(80, 99))]
        rgb = cv2.imdecode(cv2.imencode(".jpg", rgb, quality)[1], cv2.IMREAD_COLOR)
    if rng.random() < 0.02:
        rgb = rgb[..., [1, 1, 1]]
    reference = Reference.from_rgb(np.ascontiguousarray(rgb), 1 / zoom)
    return reference, scale_coordinates(view.coordinates, zoom)


def _warp_image(
    image: NDArray, coordinates: NDArray, interpolation: int = cv2.INTER_CUBIC
) -> NDArray:
    return cv2.remap(image, coordinates, None, interpolation, borderMode=cv2.BORDER_REFLECT)


def _to_float16(arrays: tuple) -> list[NDArray | None]:
    return [None if array is None else array.astype(np.float16) for array in arrays]


def _read_downscaled(path: Path, short_side: int, min_factor: float) -> Iterator[NDArray]:
    """Yield RGB frames, downscaled to suppress the source's own blur and artefacts."""
    for frame in read_frames(path):
        factor = min(max(short_side / min(frame.size), min_factor), 1)
        rgb = colour.frame_to_rgb24(frame)
        yield cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def generate_examples(
    video_paths: list[Path], image_paths: list[Path], count: int, rng: Generator
) -> list[Example]:
    """Return `count` examples, alternating scenes and bodies. Half are from the videos."""
    examples: list[Example] = []

    def create_generator() -> ExampleGenerator:
        return ExampleGenerator(BODY if len(examples) % 2 else SCENE, rng)

    for path in video_paths:
        frames = np.array(list(islice(_read_downscaled(path, 450, 0.6), 200)))
        for _ in range(count // 2 // len(video_paths)):
            examples.append(create_generator().sample_from_video(frames))
    images = [next(_read_downscaled(path, 384, 0.55)) for path in image_paths]
    images = [image for image in images if min(image.shape[:2]) > max(PATCH_SIZES.values())]
    while len(examples) < count:
        examples.append(create_generator().sample_from_images(images))
    return examples
