"""SMFN with a two-level U-Net as its fusion module. No layer runs above half resolution."""

from zoomsr.imaging.arrays import Array
from zoomsr.smfn.architecture import UnetArchitecture
from zoomsr.smfn.maps import Maps
from zoomsr.smfn.network import (
    CHROMA_OUTPUT_COUNT,
    CHROMA_RESIDUAL_SCALE,
    LUMA_RESIDUAL_SCALE,
    Smfn,
)


class UnetSmfn(Smfn[UnetArchitecture]):
    def __call__(self, maps: Maps) -> list[Array]:
        architecture = self._architecture
        features = self._run_branches(maps)
        if architecture.fusion:
            features = self._fuse_features(features)
        luma_count = (architecture.luma_stride * architecture.scale) ** 2
        outputs = self._convolve(
            "head", features, luma_count + CHROMA_OUTPUT_COUNT, initialization="zero"
        )
        luma = outputs[:, :luma_count] * (maps["luma_gate"] * LUMA_RESIDUAL_SCALE)
        if "chroma_gate" not in maps:
            return [luma]
        return [luma, outputs[:, luma_count:] * (maps["chroma_gate"] * CHROMA_RESIDUAL_SCALE)]

    def _run_branches(self, maps: Maps) -> Array:
        """Return the single-frame features, and the multi-frame ones weighted by attention."""
        architecture = self._architecture
        branches = [self._run_branch("multi", maps["multi"])]
        if architecture.single_frame:
            branches.append(self._run_branch("single", maps["single"]))
        if architecture.attention:
            features = self._concatenate(*branches)
            logits = self._convolve("attention", features, branches[0].shape[1], 1)
            branches[0] = branches[0] * self._ops.sigmoid(logits)
        return self._concatenate(*branches)

    def _run_branch(self, name: str, planes: Array) -> Array:
        architecture, relu = self._architecture, self._ops.relu
        stem_channels, channels = architecture.stem_channels, architecture.half_channels // 2
        stem = self._convolve(f"{name}.stem", planes, stem_channels, 1, initialization="kaiming")
        return relu(self._convolve(f"{name}.body", relu(stem), channels, initialization="kaiming"))

    def _fuse_features(self, features: Array) -> Array:
        architecture, ops = self._architecture, self._ops
        skip = self._run_blocks("encoder", features, architecture.encoder_blocks)
        features = self._convolve(
            "down", skip, architecture.quarter_channels, 2, stride=2, initialization="kaiming"
        )
        features = self._run_blocks("middle", ops.relu(features), architecture.middle_blocks)
        features = skip + ops.pixel_shuffle(self._convolve("up", features, 4 * skip.shape[1], 1), 2)
        return self._run_blocks("decoder", ops.relu(features), architecture.decoder_blocks)

    def _run_blocks(self, name: str, features: Array, block_count: int) -> Array:
        relu, channels = self._ops.relu, features.shape[1]
        for index in range(block_count):
            if self._architecture.residual:
                hidden = relu(self._convolve(f"{name}.{index}.0", features, channels))
                features = features + self._convolve(f"{name}.{index}.1", hidden, channels)
            else:
                features = relu(self._convolve_plain(f"{name}.{index}", features, channels))
        return features
