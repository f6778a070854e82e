"""Reader of VCTK 0.80 and 0.92. The class of an utterance follows from the speaker's gender."""

import re
from pathlib import Path

from scenegen.bank.corpora.labels import LabelMapper
from scenegen.bank.corpora.tree import DirectoryTree, load_errata
from scenegen.bank.format import Exclusion
from scenegen.bank.recordings import Listing, Recording
from scenegen.support.csv_io import read_text
from scenegen.support.errors import ScenegenError

# Maps the name of the audio directory to the version and the license. The newer release takes precedence.
_RELEASES = {"wav48_silence_trimmed": ("0.92", "CC BY 4.0"), "wav48": ("0.80", "ODC-By 1.0")}
_UTTERANCE = re.compile(r"(([a-z]\d+)_\d+)(_mic\d)?\.(wav|flac)")


def _read_genders(path: Path) -> dict[str, str]:
    """Return the gender, F or M, of each speaker in speaker-info.txt and in the errata."""
    if not path.is_file():
        raise ScenegenError(
            f"{path} is missing; it is required because it lists the gender of each VCTK speaker. "
            "Extract it from the VCTK archive"
        )
    rows = [line.split() for line in read_text(path).splitlines()]
    # Only the first three columns are consistent, and release 0.80 omits the prefix p of the speaker ids.
    genders = {"p" * row[0].isdigit() + row[0]: row[2] for row in rows if row[2:3] in (["F"], ["M"])}
    if not genders:
        raise ScenegenError(f"{path} has no speaker rows; expected the columns ID, AGE and GENDER")
    return load_errata("vctk")["genders"] | genders


def list_vctk_recordings(tree: DirectoryTree, label_mapper: LabelMapper) -> Listing:
    """Yield one recording for each utterance of the newest VCTK release in `tree`."""
    release_directories = [directory for name in _RELEASES for directory in tree.find_directories(name)]
    if not release_directories:
        for info_path in tree.find_files("speaker-info.txt"):
            raise ScenegenError(
                f"{info_path} belongs to VCTK, but there is no wav48 or wav48_silence_trimmed directory next to it; "
                "extract the complete VCTK archive"
            )
        return
    audio_directory = release_directories[0]
    for duplicate_directory in release_directories[1:]:
        yield Exclusion("vctk", str(duplicate_directory), "duplicate", f"the same recordings as {audio_directory}")
    version, license_name = _RELEASES[audio_directory.name.lower()]
    genders = _read_genders(audio_directory.parent / "speaker-info.txt")
    seen_utterances = set()
    for directory in (directory for directory in tree.files if directory.parent == audio_directory):
        for name in tree.files[directory]:  # The names are sorted, so mic1 is preferred to mic2.
            if not (match := _UTTERANCE.fullmatch(name)) or match[1] in seen_utterances:
                continue
            utterance, speaker = match[1], match[2]
            seen_utterances.add(utterance)
            if speaker not in genders:
                yield Exclusion(
                    "vctk", str(directory / name), "unreadable", f"speaker-info.txt has no row for {speaker}"
                )
                continue
            if (class_id := label_mapper.find_class_id("vctk", genders[speaker])) is None:
                yield Exclusion("vctk", str(directory / name), "no class for its label", genders[speaker])
                continue
            yield Recording(
                "vctk",
                utterance,
                class_id,
                f"vctk:{speaker}",
                directory / name,
                license_name,
                attribution=f"VCTK {version}, CSTR, University of Edinburgh",
                label=genders[speaker],
            )
    if not seen_utterances:
        raise ScenegenError(f"{audio_directory} contains no VCTK utterances; expected files such as p225/p225_001.wav")
