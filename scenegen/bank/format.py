"""The files and constants of the bank format, which docs/formats.md specifies."""

from typing import NamedTuple

FORMAT_VERSION = 2
FILE_CORPUS = "recipe"  # The corpus name of the audio files that a recipe references.
DEFAULT_BANK = "data/sourcebank"
DEFAULT_CORPORA = "data/corpora"

BANK_RATE = 48_000
HOP = 480  # Samples per envelope value. Every clip is padded to a multiple of this.
HOPS_PER_S = BANK_RATE // HOP
STEPS_PER_DB = 2  # An envelope is uint8, with 255 for a clip's loudest hop and 0 for silence.

SUMMARY_FILE = "bank.json"
CLIPS_FILE = "clips.csv"
EXCLUSIONS_FILE = "left_out.csv"
INDEX_FILE = "index.npy"
AUDIO_FILE = "audio.pcm"
ENVELOPES_FILE = "envelopes.u8"
BANK_FILES = (SUMMARY_FILE, CLIPS_FILE, EXCLUSIONS_FILE, INDEX_FILE, AUDIO_FILE, ENVELOPES_FILE)

# The columns of clips.csv that sampling needs, in a binary form that loads without parsing.
INDEX_DTYPE = [
    ("first_hop", "<i8"),
    ("hops", "<i4"),
    ("class_id", "<i2"),
    ("split", "u1"),
    ("corpus", "u1"),
    ("group", "<i4"),
    ("audio_crc", "<u4"),
    ("envelope_crc", "<u4"),
]

# This text is written to the attributes of stores, so changing it changes their bytes.
SYNTHETIC_NOTICE = (
    "The sounds of the starter bank are synthetic: good for trying scenegen, not for a model of real sound. "
    "For real ones run `scenegen bank download`, then `make sourcebank`; or build a bank of your own "
    "recordings with `scenegen bank build --folder DIR`."
)


class ClipRow(NamedTuple):
    """A row of clips.csv."""

    corpus: str
    source_id: str
    class_id: int
    split: str
    seconds: float
    license: str
    attribution: str
    group: str
    label: str
    start_s: float
    crc32c: str
    class_name: str


# The exclusion reasons that indicate a defective file, as opposed to a deliberate exclusion.
UNUSABLE_REASONS = ("missing", "unreadable", "truncated", "non-finite", "silent", "segment outside the file")
LEAKAGE_REASON = "the same recording is in another split"


class Exclusion(NamedTuple):
    """A row of left_out.csv: a recording that is not in the bank."""

    corpus: str
    name: str
    reason: str
    detail: str = ""
