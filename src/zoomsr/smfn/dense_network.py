"""SMFN at full resolution: the paper's network, and the weights of formats 1 and 2."""

import numpy as np

from zoomsr.imaging.arrays import Array
from zoomsr.smfn.architecture import DILATION, MAX_OFFSET, DenseArchitecture
from zoomsr.smfn.dense_inputs import TARGET_PLANE_COUNT
from zoomsr.smfn.maps import Maps
from zoomsr.smfn.network import (
    CHROMA_OUTPUT_COUNT,
    CHROMA_RESIDUAL_SCALE,
    LUMA_RESIDUAL_SCALE,
    Initialization,
    Smfn,
)

UPSAMPLED_CHANNELS = 16


class DenseSmfn(Smfn[DenseArchitecture]):
    def __call__(self, maps: Maps) -> list[Array]:
        luma = self._restore_luma(maps)
        residuals = [luma * (maps["luma_gate"] * LUMA_RESIDUAL_SCALE)]
        if "chroma_gate" in maps:
            chroma = self._restore_chroma(maps["colour"], luma)
            residuals.append(chroma * (maps["chroma_gate"] * CHROMA_RESIDUAL_SCALE))
        return residuals

    def _restore_luma(self, maps: Maps) -> Array:
        architecture, ops = self._architecture, self._ops
        if architecture.offsets == "flow":  # `DenseExtractor` has done the deformable sampling
            aligned = self._extract_features("multi.0", maps["luma"])
        else:
            aligned = self._align_features(maps["luma"])
        features = self._run_multi_frame_branch(aligned)
        if architecture.single_frame:
            single = self._run_single_frame_branch(maps["luma"])
            if architecture.fuse_enlarged and architecture.fusion:
                features = self._concatenate(features, single)
            else:
                features = features + single
        layer_count = architecture.fusion_layers - 1 if architecture.fusion else 0
        for index in range(layer_count):
            features = self._convolve_plain(
                f"fusion.{2 * index}", features, architecture.fusion_channels
            )
            if architecture.context_channels and index + 1 == architecture.context_depth:
                features = features + self._run_context_branch(aligned, maps["context"])
            features = ops.relu(features)
        head = f"fusion.{2 * layer_count}"
        if architecture.fuse_enlarged:
            return ops.pixel_unshuffle(
                self._convolve(head, features, 1, initialization="zero"), architecture.scale
            )
        return self._convolve(head, features, architecture.scale**2, initialization="zero")

    def _run_context_branch(self, aligned: Array, maps: Array) -> Array:
        architecture, channels = self._architecture, self._architecture.context_channels
        features = self._convolve("context.down", aligned, channels, 2, stride=2)
        features = features + self._convolve("context.first", maps, channels, 1)
        features = self._apply_dilated_convolutions(
            "context", features, architecture.context_layers
        )
        outputs = 4 * architecture.fusion_channels
        return self._ops.pixel_shuffle(
            self._convolve("context.up", features, outputs, 1, initialization="zero"), 2
        )

    def _restore_chroma(self, maps: Array, luma: Array) -> Array:
        """Denoise chroma, then refine it with the `luma` residual as a guide."""
        architecture, channels = self._architecture, self._architecture.colour_channels
        features = self._convolve("colour.first", maps, channels, 1)
        features = self._apply_dilated_convolutions("colour", features, architecture.colour_layers)
        guide = self._convolve("colour.guide", luma, channels, 2, stride=2)
        features = self._ops.relu(self._convolve_plain("colour.guided", features, channels) + guide)
        return self._convolve("colour.last", features, CHROMA_OUTPUT_COUNT, initialization="zero")

    def _apply_dilated_convolutions(self, name: str, features: Array, layer_count: int) -> Array:
        for index in range(layer_count):
            dilation, channels = DILATION if index else 1, features.shape[1]
            features = self._convolve_plain(
                f"{name}.{index}", self._ops.relu(features), channels, dilation
            )
        return self._ops.relu(features)

    def _run_multi_frame_branch(self, features: Array) -> Array:
        architecture = self._architecture
        for index in range(architecture.dense_blocks):
            features = self._run_dense_block(f"multi.{index + 1}", features)
        if architecture.attention:
            features = self._apply_attention(f"multi.{architecture.dense_blocks + 1}", features)
        if architecture.fuse_enlarged:
            features = self._upsample_features(f"multi.{architecture.dense_blocks + 2}", features)
        return features

    def _run_single_frame_branch(self, maps: Array) -> Array:
        architecture, relu = self._architecture, self._ops.relu
        if architecture.offsets == "flow":
            features = maps[:, :TARGET_PLANE_COUNT]
        else:
            features = maps[:, architecture.radius : architecture.radius + 1]
        # With the uniform initialization, the signal would vanish over the paper's 32 layers.
        initialization: Initialization = "kaiming" if architecture.fuse_enlarged else "uniform"
        channels = architecture.single_channels
        for index in range(architecture.single_layers):
            features = relu(
                self._convolve(
                    f"single.{2 * index}", features, channels, initialization=initialization
                )
            )
        last = f"single.{2 * architecture.single_layers}"
        if architecture.fuse_enlarged:
            return self._upsample_features(last, features)
        return relu(self._convolve(last, features, architecture.channels, 1))

    def _extract_features(self, name: str, maps: Array) -> Array:
        architecture, relu = self._architecture, self._ops.relu
        channels = architecture.channels
        features = relu(self._convolve(f"{name}.0", maps, channels))
        for index in range(architecture.feature_blocks):
            body = f"{name}.{index + 2}.body"
            inner = relu(self._convolve(f"{body}.0", features, channels))
            features = features + self._convolve(f"{body}.2", inner, channels)
        return features

    def _align_features(self, frames: Array) -> Array:
        architecture = self._architecture
        features = [
            self._extract_features("multi.0.features", frames[:, index : index + 1])
            for index in range(frames.shape[1])
        ]
        target = features[architecture.radius]
        for index, neighbour in enumerate(features):
            if architecture.alignment and neighbour is not target:
                pair = self._concatenate(target, neighbour)
                offsets = self._convolve("multi.0.offsets", pair, 18, initialization="zero")
                features[index] = self.convolve_deformable(
                    neighbour, MAX_OFFSET * self._ops.xp.tanh(offsets)
                )
        return self._convolve(
            "multi.0.merge", self._concatenate(*features), architecture.channels, 1
        )

    def convolve_deformable(self, features: Array, offsets: Array) -> Array:
        """Apply a 3x3 deformable convolution, as nine warps and a 1x1 convolution.

        `offsets` [batch, 18, rows, columns] holds (y, x) in pixels for each tap, row by row.
        """
        ops, warped = self._ops, []
        for tap in range(9):
            tap_offset = np.array([tap % 3 - 1, tap // 3 - 1], np.float32).reshape(1, 2, 1, 1)
            flow = offsets[:, ops.make_constant(np.array([2 * tap + 1, 2 * tap]))]
            warped.append(ops.warp_features(features, flow + ops.make_constant(tap_offset)))
        return self._convolve(
            "multi.0.deform.taps", self._concatenate(*warped), features.shape[1], 1
        )

    def _run_dense_block(self, name: str, features: Array) -> Array:
        concatenated = features
        for index in range(self._architecture.dense_layers):
            grown = self._convolve(
                f"{name}.layers.{index}", concatenated, self._architecture.growth
            )
            concatenated = self._concatenate(concatenated, self._ops.relu(grown))
        return self._convolve(
            f"{name}.transition", concatenated, features.shape[1], 1, has_skip=True
        )

    def _apply_attention(self, name: str, features: Array) -> Array:
        """Apply the paper's mixed attention, which is the sum of a channel and a spatial term."""
        architecture, ops = self._architecture, self._ops
        squeezed = self._convolve(f"{name}.channel.0", features, architecture.channels // 4, 1)
        means = ops.relu(ops.apply_box_filter(squeezed, architecture.attention_window))
        channel_logits = self._convolve(f"{name}.channel.3", means, architecture.channels, 1)
        spatial_logits = self._convolve(
            f"{name}.spatial", features, 1, architecture.attention_kernel
        )
        return features * ops.sigmoid(channel_logits + spatial_logits)

    def _upsample_features(self, name: str, features: Array) -> Array:
        scale = self._architecture.scale
        phases = self._convolve(f"{name}.0", features, scale**2 * UPSAMPLED_CHANNELS)
        return self._convolve(f"{name}.2", self._ops.pixel_shuffle(phases, scale), 1)
