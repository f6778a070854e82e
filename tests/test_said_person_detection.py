"""The command `said seld boxes`, with the pretrained DETR model."""

import numpy as np
import pytest
from helpers import assert_said_fails, assert_said_succeeds

from scenegen.dcase.starss.boxes import read_boxes

av = pytest.importorskip("av")


@pytest.fixture(scope="module", autouse=True)
def _detector_weights():
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("facebook/detr-resnet-50", "model.safetensors")
    except OSError:
        pytest.skip("the detector's weights cannot be downloaded")


def write_video(path):
    """Write a 360° video of 1.2 s in which a person is at azimuth 90° for 0.6 s, and then on the seam at 176°."""
    from matplotlib import cbook, image

    panorama = np.full((480, 960, 3), 150, np.uint8)
    panorama[140:340, 155:326] = image.imread(cbook.get_sample_data("grace_hopper.jpg"))[::3, ::3]
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=30, width=960, height=480, bit_rate=4_000_000)
        for frame_index in range(36):
            pixels = np.ascontiguousarray(panorama if frame_index < 18 else np.roll(panorama, -230, axis=1))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


def test_person_is_detected_at_the_correct_azimuth_including_the_seam(tmp_path):
    assert_said_succeeds("seld", "boxes", write_video(tmp_path / "video.mp4"), "--out", tmp_path / "boxes")
    boxes = read_boxes(tmp_path / "boxes/video.csv", 13)
    assert (boxes[..., 2] > 0).sum(axis=1).tolist() == [1] * 12 + [0]
    np.testing.assert_allclose(180 - 360 * boxes[:12, 0, 0], [90] * 6 + [176] * 6, atol=5)


def test_invalid_video_is_rejected(tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    assert "broken.mp4 cannot be read" in assert_said_fails("seld", "boxes", tmp_path, "--out", tmp_path / "boxes")
