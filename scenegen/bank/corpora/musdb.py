"""Reader of MUSDB18-HQ. By default, mixtures have the class music, and stems without vocals musical_instrument."""

from scenegen.bank.corpora.labels import LabelMapper
from scenegen.bank.corpora.tree import DirectoryTree, load_errata
from scenegen.bank.format import Exclusion
from scenegen.bank.recordings import Listing, Recording
from scenegen.support.csv_io import normalize_name, read_user_table
from scenegen.support.errors import ScenegenError

_STEMS = ("mixture", "drums", "bass", "other", "vocals")
_STEM_FILES = {f"{stem}.wav" for stem in _STEMS}
_SILENCE_DB = -50.0  # The stem of an instrument that is not playing still contains hum and crosstalk.
_DEFAULT_LICENSE = "Restricted (academic use only)"


def _read_licenses(tree: DirectoryTree) -> dict[str, str]:
    """Return the Creative Commons licenses by normalized song name, from the optional tracklist.csv.

    That file comes from the corpus's website, and is not in its archive.
    """
    columns = {"song": ["trackname"], "license": ["license"]}
    rows = [row for path in tree.find_files("tracklist.csv") for row in read_user_table(path, columns).rows.values()]
    return {normalize_name(row["song"]): row["license"] for row in rows if row["license"].startswith("CC")}


def list_musdb_recordings(tree: DirectoryTree, label_mapper: LabelMapper) -> Listing:
    """Yield a recording or an exclusion for each stem of each song in `tree`."""
    song_directories = [
        directory for directory, files in tree.files.items() if len(_STEM_FILES.intersection(files)) >= 2
    ]
    if not song_directories:
        for directory, files in tree.files.items():
            if any(name.endswith(".stem.mp4") for name in files):
                raise ScenegenError(
                    f"{directory} contains the compressed MUSDB18 (.stem.mp4); expected MUSDB18-HQ (.wav). "
                    "Download it with `scenegen bank download`"
                )
        return
    errata, licenses = load_errata("musdb18hq"), _read_licenses(tree)
    seen_songs = set()
    for directory in song_directories:
        song, subset = directory.name, directory.parent.name.lower()
        if song in seen_songs:
            yield Exclusion("musdb18hq", str(directory), "duplicate")
            continue
        seen_songs.add(song)
        split = "validation" if song in errata["validation"] else subset if subset in ("train", "test") else None
        for stem in _STEMS:
            path = directory / f"{stem}.wav"
            if (class_id := label_mapper.find_class_id("musdb18hq", stem)) is None:
                yield Exclusion("musdb18hq", str(path), "no class for its label", stem)
            elif stem == "other" and song in errata["voice_in_other"]:
                yield Exclusion("musdb18hq", str(path), "more than one kind of sound", "a voice leaks into it")
            else:
                yield Recording(
                    "musdb18hq",
                    f"{song}/{stem}",
                    class_id,
                    f"musdb18hq:{song}",
                    path,
                    licenses.get(normalize_name(errata["listed_as"].get(song, song)), _DEFAULT_LICENSE),
                    attribution=f"{song}, in MUSDB18-HQ",
                    label=stem,
                    split=split,
                    silence_db=_SILENCE_DB,
                    may_be_silent=stem != "mixture",
                )
