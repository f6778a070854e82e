"""The network of each training task.

A child module has the same attribute name in all networks, so a stage can load the weights of earlier stages by name.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from said.model.audio2sph import Audio2Sph, EncodedAudio, PanoramicDecoder, TimeAlignment
from said.model.class_encoders import ClassEncoder, ClassFeatures
from said.model.sizes import ModelSize
from said.model.sph2imaging import Prediction, Sph2Imaging

Task = Literal["classes", "panorama", "imaging"]


class Classifier(nn.Module):
    """The network of the task `classes`, which trains the class encoder before it is frozen."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.class_encoder = ClassEncoder(size)


class Panorama(nn.Module):
    """The network of stage 1, which predicts one map of all sources for each frame."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.audio2sph, self.panoramic_decoder = Audio2Sph(size), PanoramicDecoder(size)
        self.maps_per_frame = size.maps_per_frame
        self.frame_rate = self.audio2sph.frame_rate * size.maps_per_frame

    def decode_frames(self, encoded: EncodedAudio, frames: Tensor) -> Tensor:
        """Return the map logits [frames × maps_per_frame, rows, columns] for the encoder frame indices `frames`."""
        return self.panoramic_decoder(self.audio2sph(encoded.select_frames(frames))).flatten(0, 1)


class AudioFeatures(NamedTuple):
    """The outputs of SAID's two encoders."""

    encoded: EncodedAudio
    classes: ClassFeatures


class SAID(nn.Module):
    """The network of stages 2 and 3, which predicts a class and a map for each slot of each frame."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.audio2sph = Audio2Sph(size)
        self.time_alignment = TimeAlignment(self.audio2sph.frame_rate)
        self.class_encoder = ClassEncoder(size).requires_grad_(False)
        self.sph2imaging = Sph2Imaging(size, self.class_encoder.backbone.width)

    def encode_audio(self, audio: Tensor) -> AudioFeatures:
        """Run both encoders on `audio` [batch, 4, samples] at 48 kHz."""
        with torch.no_grad():
            classes = self.class_encoder(audio)
        return AudioFeatures(self.audio2sph.encode_audio(audio), classes)

    def decode_frames(self, features: AudioFeatures, frames: Tensor) -> Prediction:
        """Predict the 100 ms frames with the indices `frames`, which run through all examples of the batch."""
        encoded = features.encoded.select_frames(self.time_alignment.get_encoder_frames(frames))
        return self.sph2imaging(
            self.time_alignment(self.audio2sph(encoded)),
            [self.time_alignment(scale) for scale in encoded.scales],
            ClassFeatures(features.classes.embeddings[frames], features.classes.logits[frames]),
        )


NETWORKS: dict[Task, type[Classifier | Panorama | SAID]] = {
    "classes": Classifier,
    "panorama": Panorama,
    "imaging": SAID,
}
