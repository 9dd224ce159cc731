"""The hyperparameters of SMFN's two variants, and the named sizes. Field names are stored."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Literal

MAX_OFFSET = 8  # pixels; a learned offset is bounded so that the network can be tiled
DILATION = 2  # of every layer of a half-resolution branch but its first


@dataclass(frozen=True)
class BaseArchitecture:
    """The fields that both variants have."""

    scale: int = 4
    radius: int = 1  # neighbours on each side of the target frame

    # The paper's ablations.
    attention: bool = True
    alignment: bool = True
    fusion: bool = True
    single_frame: bool = True


@dataclass(frozen=True)
class UnetArchitecture(BaseArchitecture):
    """SMFN at half resolution, with a U-Net as its fusion module. See `UnetSmfn`."""

    stem_channels: int = 48  # of each branch's first layer
    half_channels: int = 64
    quarter_channels: int = 96
    encoder_blocks: int = 0
    middle_blocks: int = 2
    decoder_blocks: int = 2
    residual: bool = False  # a block is two layers and a skip connection, not one layer

    variant: ClassVar = "unet"
    offsets: ClassVar = "flow"
    cubic_base: ClassVar = True
    restores_chroma: ClassVar = True
    luma_stride: ClassVar = 2  # input pixels per sample of the luma residual, along an axis
    size_multiple: ClassVar = 4  # of the network's input, in input pixels

    @property
    def receptive_radius(self) -> int:
        """The distance, in input pixels, beyond which the input maps do not affect an output."""
        blocks = 2 * (self.encoder_blocks + self.decoder_blocks) + 4 * self.middle_blocks
        return blocks * (2 if self.residual else 1) + 6


@dataclass(frozen=True)
class DenseArchitecture(BaseArchitecture):
    """SMFN at full resolution, with dense blocks. The defaults are the paper's text.

    Weights of formats 1 and 2 are all of this variant. See `DenseSmfn`.
    """

    offsets: Literal["learned", "flow"] = "learned"  # of the deformable alignment
    channels: int = 64
    single_layers: int = 32
    single_channels: int = 64
    feature_blocks: int = 3
    dense_blocks: int = 5
    dense_layers: int = 5
    growth: int = 32
    attention_window: int = 15  # a local mean, so that a tile's result does not depend on the tile
    attention_kernel: int = 7
    fusion_layers: int = 3
    fusion_channels: int = 64
    fuse_enlarged: bool = True  # fuse two upsampled images, not two low-resolution feature maps
    cubic_base: bool = False
    # Two half-resolution branches that the paper lacks. One with 0 channels is omitted.
    context_channels: int = 0  # widens the receptive field for luma
    context_layers: int = 0
    colour_channels: int = 0  # restores chroma
    colour_layers: int = 0

    variant: ClassVar = "dense"
    luma_stride: ClassVar = 1
    size_multiple: ClassVar = 2

    @property
    def restores_chroma(self) -> bool:
        return bool(self.colour_channels)

    @property
    def has_half_resolution_branch(self) -> bool:
        return bool(self.context_channels or self.colour_channels)

    @property
    def context_depth(self) -> int:
        """The number of fusion layers after which the context branch is added."""
        return min(2, self.fusion_layers - 2)

    @property
    def receptive_radius(self) -> int:
        """The distance, in input pixels, beyond which the input maps do not affect an output."""
        alignment = MAX_OFFSET + 2 if self.offsets == "learned" else 0
        attention = max(self.attention_window, self.attention_kernel) // 2
        features = 1 + 2 * self.feature_blocks + alignment
        multi = features + self.dense_blocks * self.dense_layers + attention
        branches = max(self.single_layers, multi)
        if self.fuse_enlarged:
            return branches + 1 + -(-(1 + self.fusion_layers) // self.scale)
        luma = branches + self.fusion_layers
        if self.context_channels:
            later_layers = self.fusion_layers - self.context_depth
            luma = max(luma, features + _get_branch_radius(self.context_layers) + 1 + later_layers)
        if not self.colour_channels:
            return luma
        return max(_get_branch_radius(self.colour_layers) + 4, luma + 2) + 1


type Architecture = UnetArchitecture | DenseArchitecture

BALANCED = UnetArchitecture(radius=2)
SIZES: dict[str, Architecture] = {
    "fast": replace(BALANCED, radius=1, stem_channels=32, half_channels=32, quarter_channels=64),
    "balanced": BALANCED,
    "best": UnetArchitecture(
        radius=4,
        stem_channels=64,
        half_channels=96,
        quarter_channels=128,
        encoder_blocks=1,
        middle_blocks=2,
        decoder_blocks=2,
        residual=True,
    ),
    "paper": DenseArchitecture(),
}


def serialize_architecture(architecture: Architecture) -> dict[str, Any]:
    """Return the fields that weights files and checkpoints store."""
    return {"variant": architecture.variant, **asdict(architecture)}


def parse_architecture(stored: dict[str, Any]) -> Architecture:
    """Invert `serialize_architecture`. Formats 1 and 2 store no variant.

    Raises KeyError or TypeError for an unknown variant or field.
    """
    fields = dict(stored)
    classes: dict[str, type[Architecture]] = {"unet": UnetArchitecture, "dense": DenseArchitecture}
    return classes[fields.pop("variant", "dense")](**fields)


def _get_branch_radius(layer_count: int) -> int:
    """Return the receptive radius of a half-resolution branch, in input pixels."""
    return 2 * (1 + DILATION * (layer_count - 1))
