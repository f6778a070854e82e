"""Detect person bounding boxes in equirectangular 360° videos with a pretrained DETR model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
import transformers

from scenegen import ScenegenError
from scenegen.dcase import FRAME_RATE
from scenegen.dcase.starss.events import MAX_FRAME
from scenegen.targets.person_boxes import MAX_BOXES

VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi", ".webm")
MIN_CONFIDENCE = 0.5
_IMAGE_WIDTH, _IMAGE_HEIGHT = 960, 480
_PADDING_COLUMNS = 96  # With this circular padding at each edge, a person on the azimuth seam is completely visible.
_IMAGENET_MEAN, _IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])

# The published weights use timm's parameter names for the ResNet. They are mapped to the names of the equivalent
# ResNet in transformers, which does not require torchvision.
_TIMM_BLOCK, _TRANSFORMERS_BLOCK = r"conv_encoder\.model\.layer{}\.(\d+)\.", r"model.encoder.stages.{}.layers.\1."
_LAYER_NAMES = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"} | {
    f"{old_name}{layer + 1}": f"layer.{layer}.{new_name}"
    for layer in range(3)
    for old_name, new_name in (("conv", "convolution"), ("bn", "normalization"))
}
_KEY_MAPPING = {
    r"conv_encoder\.model\.conv1": "model.embedder.embedder.convolution",
    r"conv_encoder\.model\.bn1": "model.embedder.embedder.normalization",
} | {
    _TIMM_BLOCK.format(index + 1) + old_name: _TRANSFORMERS_BLOCK.format(index) + new_name
    for index in range(4)
    for old_name, new_name in _LAYER_NAMES.items()
}


def load_detector(name: str) -> Any:
    """Load a DETR model with a ResNet-50 backbone. `name` is a Hugging Face model name or a directory."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        settings, _ = transformers.DetrConfig.get_config_dict(name)
        if settings.get("model_type") != "detr":
            raise ScenegenError(f"--detector: {name} is not a DETR model (model_type={settings.get('model_type')!r})")
        settings = {key: value for key, value in settings.items() if "backbone" not in key}
        config = transformers.DetrConfig(**settings, backbone_config=transformers.ResNetConfig(out_features=["stage4"]))
        detector, loading_info = transformers.DetrForObjectDetection.from_pretrained(
            name, config=config, key_mapping=_KEY_MAPPING, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise ScenegenError(f"--detector: {name} cannot be loaded: {str(error).splitlines()[0]}") from None
    has_mismatch = loading_info["missing_keys"] or any("convolution" in key for key in loading_info["unexpected_keys"])
    if has_mismatch or "person" not in detector.config.label2id:
        raise ScenegenError(f"--detector: {name} must be a DETR model with a ResNet-50 backbone and the label 'person'")
    return detector.eval()


@torch.inference_mode()
def detect_people(detector: Any, image: np.ndarray) -> np.ndarray:
    """Return the boxes [6, 4] in an RGB `image` [480, 960, 3], by descending confidence and padded with zeros.

    A box is (center x, center y, width, height), in fractions of the image size.
    """
    padded = np.pad(image, ((0, 0), (_PADDING_COLUMNS, _PADDING_COLUMNS), (0, 0)), mode="wrap")
    pixels = ((torch.tensor(padded) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD).permute(2, 0, 1)
    output = detector(pixel_values=pixels[None].to(detector.device))
    confidences = output.logits[0].softmax(dim=-1)[:, detector.config.label2id["person"]].cpu().numpy()
    boxes = output.pred_boxes[0].cpu().numpy()
    boxes[:, [0, 2]] *= padded.shape[1] / _IMAGE_WIDTH
    boxes[:, 0] -= _PADDING_COLUMNS / _IMAGE_WIDTH
    order = np.argsort(-confidences)
    is_valid = (confidences > MIN_CONFIDENCE) & (boxes[:, 0] >= 0) & (boxes[:, 0] < 1)
    selected_boxes = boxes[order][is_valid[order]][:MAX_BOXES]
    return np.pad(selected_boxes, ((0, MAX_BOXES - len(selected_boxes)), (0, 0)))


def _decode_video_frames(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield (label frame, video frame) for each video frame. The label frame is the 100 ms in which it starts."""
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            if not container.streams.video:
                raise ScenegenError(f"{path} has no video stream")
            stream, start_s = container.streams.video[0], None
            if abs(stream.width / max(1, stream.height) - 2) > 0.1:
                raise ScenegenError(
                    f"{path} has {stream.width} × {stream.height} pixels; "
                    "expected an equirectangular 360° video with an aspect ratio of 2:1"
                )
            stream.thread_type = "AUTO"
            for video_frame in container.decode(stream):
                if (time_s := video_frame.time) is None:
                    raise ScenegenError(
                        f"{path} has a frame without a timestamp; convert it to a container such as MP4"
                    )
                start_s = time_s if start_s is None else start_s
                if (label_frame := int((time_s - start_s) * FRAME_RATE + 1e-3)) > MAX_FRAME:
                    raise ScenegenError(f"{path} is longer than the limit of {MAX_FRAME // FRAME_RATE:,} s")
                yield label_frame, video_frame
    except av.FFmpegError as error:
        raise ScenegenError(f"{path} cannot be read as a video: {error.strerror}") from None


def detect_video_boxes(detector: Any, path: Path, *, frame_interval: int) -> np.ndarray:
    """Return the person boxes [label frames, 6, 4] of the video at `path`.

    The detector runs every `frame_interval` label frames, and its boxes are repeated until its next run.
    """
    boxes: list[np.ndarray] = []
    next_detection_frame = 0
    for label_frame, video_frame in _decode_video_frames(path):
        boxes += boxes[-1:] * (label_frame - len(boxes))
        if label_frame >= next_detection_frame:
            image = video_frame.to_ndarray(width=_IMAGE_WIDTH, height=_IMAGE_HEIGHT, format="rgb24")
            boxes.append(detect_people(detector, image))
            next_detection_frame = (label_frame // frame_interval + 1) * frame_interval
        elif label_frame == len(boxes):
            boxes.append(boxes[-1])
    return np.reshape(boxes, (-1, MAX_BOXES, 4))
