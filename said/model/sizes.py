"""The hyperparameters of each model size, and the config section `model` that selects them."""

from dataclasses import dataclass, replace
from typing import Literal

from scenegen import CLASS_NAMES
from scenegen.settings.section import Section


@dataclass(frozen=True)
class ModelSize:
    """The hyperparameters of the network. A width is a number of feature channels."""

    # Audio2Sph
    fft_size: int
    bin_count: int  # the number of STFT bins that the encoder receives, starting at 0 Hz
    widths: tuple[int, int, int, int]  # of the four ConvNeXt stages
    depths: tuple[int, int, int, int]  # the number of blocks in each ConvNeXt stage
    drop_path: float  # the stochastic depth rate of the last ConvNeXt block
    time_step: int  # the number of 10 ms STFT frames per encoder frame
    grid: tuple[int, int]  # the rows and columns of the spherical grid
    sphere_width: int  # of the grid's cells
    sphere_attention_width: int
    maps_per_frame: int  # the number of maps that the Panoramic Decoder outputs per encoder frame
    panorama_widths: tuple[int, int, int]
    # Sph2Imaging
    width: int
    deformable_layers: int
    deformable_points: int
    slot_count: int
    decoder_layers: int  # of the Mask Decoder
    decoder_expansion: int  # the expansion factor of the feed-forward layers in the grids and the Mask Decoder
    class_layers: int
    refine_width: int
    # Audio2Sph and Sph2Imaging
    sphere_heads: int
    heads: int
    expansion: int  # the expansion factor of the other feed-forward layers
    # Extensions that are not in the paper
    prior: bool  # whether to use phase differences and the steered-response prior
    class_prior: bool  # whether the class encoder's log probabilities are added to the Active and Class Head logits
    class_encoder: Literal["passt", "mel"]
    class_count: int = len(CLASS_NAMES)


MODEL_SIZES = {
    "paper": ModelSize(
        fft_size=2048,
        bin_count=1024,
        widths=(96, 192, 384, 768),
        depths=(3, 3, 9, 3),
        drop_path=0.2,
        time_step=2,
        grid=(45, 90),
        sphere_width=16,
        sphere_attention_width=128,
        maps_per_frame=2,
        panorama_widths=(16, 8, 4),
        width=256,
        deformable_layers=1,
        deformable_points=4,
        slot_count=16,
        decoder_layers=9,
        decoder_expansion=8,
        class_layers=2,
        refine_width=32,
        sphere_heads=4,
        heads=4,
        expansion=4,
        prior=False,
        class_prior=False,
        class_encoder="passt",
    ),
    "tiny": ModelSize(
        fft_size=1024,
        bin_count=128,
        widths=(16, 32, 48, 64),
        depths=(0, 1, 1, 1),
        drop_path=0.0,
        time_step=10,
        grid=(18, 36),
        sphere_width=16,
        sphere_attention_width=16,
        maps_per_frame=1,
        panorama_widths=(16, 8, 4),
        width=32,
        deformable_layers=1,
        deformable_points=1,
        slot_count=4,
        decoder_layers=3,
        decoder_expansion=2,
        class_layers=1,
        refine_width=16,
        sphere_heads=1,
        heads=2,
        expansion=2,
        prior=True,
        class_prior=True,
        class_encoder="mel",
    ),
}
# The definition of `paper` in version 0.2.0, before the SAID authors published their hyperparameters.
MODEL_SIZES["paper_0.2"] = replace(
    MODEL_SIZES["paper"],
    sphere_width=128,
    panorama_widths=(128, 64, 32),
    deformable_layers=6,
    decoder_expansion=4,
    class_layers=1,
    heads=8,
)


class ModelSettings(Section):
    """The section `model` of a training config."""

    size: Literal["paper", "paper_0.2", "tiny"] = "paper"
    prior: bool | None = None
    """Whether to use phase differences and the steered-response prior. By default, only `tiny` uses them."""
    class_encoder: Literal["passt", "mel"] | None = None
    """The class encoder's backbone. By default, `paper` uses PaSST-S and `tiny` uses the mel encoder."""

    def resolve_size(self, class_count: int = len(CLASS_NAMES)) -> ModelSize:
        """Return the hyperparameters of `size`, overridden by the other keys that are set."""
        return replace(
            MODEL_SIZES[self.size], class_count=class_count, **self.model_dump(exclude={"size"}, exclude_none=True)
        )
