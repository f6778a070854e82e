"""Measure the mAP that remains after thinning to 20 MB, using labels repeated to five minutes as predictions."""

import argparse
import itertools
from pathlib import Path
from time import perf_counter

import numpy as np
from common import SAMPLES_DIRECTORY, make_temporary_directory

from said.imaging.metrics import compute_recording_statistics, compute_scores
from said.imaging.submission import DEFAULT_LIMIT_BYTES, Detection, write_submission
from scenegen.dcase.file_discovery import find_label_files
from scenegen.dcase.stairs.annotations import read_annotations

FRAME_COUNT = 3000


def repeat_annotations(recordings):
    frame_offset = 0
    for annotations in itertools.cycle(recordings):
        yield from (
            annotation._replace(frame=frame_offset + annotation.frame)
            for annotation in annotations
            if frame_offset + annotation.frame < FRAME_COUNT
        )
        frame_offset += max(annotation.frame for annotation in annotations) + 1
        if frame_offset >= FRAME_COUNT:
            return


def shift_annotation(annotation, shift_px, score):
    parts = [np.column_stack([(part[:, 0] + shift_px) % 360, part[:, 1:]]) for part in annotation.parts]
    return annotation._replace(parts=parts, score=score)


def annotation_to_detection(annotation):
    image = np.zeros((180, 360), np.float32)
    for x, y, values in (part.T for part in annotation.parts):
        image[np.rint(y).astype(int).clip(0, 179), np.rint(x).astype(int) % 360] = values
    return Detection(annotation.frame, annotation.class_id, annotation.score, image)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, nargs="?", default=SAMPLES_DIRECTORY.parent / "golden/imaging/labels")
    recordings = list(map(read_annotations, find_label_files(parser.parse_args().labels).values()))
    rng = np.random.default_rng(0)
    for title, selected, max_shift_px, limit_bytes in [
        ("all files, exact", recordings, 0, DEFAULT_LIMIT_BYTES),
        ("all files, shifted by up to 8 px", recordings, 8, DEFAULT_LIMIT_BYTES),
        ("the first file, exact", recordings[:1], 0, DEFAULT_LIMIT_BYTES),
        ("the first file, shifted, limit 4 MB", recordings[:1], 8, 4_000_000),
    ]:
        labels = list(repeat_annotations(selected))
        predictions = [
            shift_annotation(annotation, rng.integers(-max_shift_px, max_shift_px + 1), rng.random())
            for annotation in labels
        ]
        with make_temporary_directory() as directory:
            start_time = perf_counter()
            write_submission(directory / "a.json", map(annotation_to_detection, predictions), limit=limit_bytes)
            seconds = perf_counter() - start_time
            size = (directory / "a.json").stat().st_size
            thinned = read_annotations(directory / "a.json")
        original_map, thinned_map = (
            compute_scores([compute_recording_statistics(labels, detections)])["macro_mAP"]
            for detections in (predictions, thinned)
        )
        print(
            f"{title}: {len(thinned):,} of {len(predictions):,} detections, {size / 1e6:.1f} MB, {seconds:.0f} s;",
            end=" ",
        )
        print(f"mAP {original_map:.4f} to {thinned_map:.4f} ({thinned_map / original_map:.1%})")


if __name__ == "__main__":
    main()
