"""Readers of the four supported corpora in their published layouts, at any depth below one directory."""

from pathlib import Path

from scenegen.bank.corpora import freesound, musdb, vctk
from scenegen.bank.corpora.labels import LabelMapper
from scenegen.bank.corpora.tree import DirectoryTree
from scenegen.bank.recordings import Listing
from scenegen.support.errors import ScenegenError

# The prefixes of the lowercase names of each corpus's archives and extracted directories.
_CORPUS_PREFIXES = {
    "vctk": "vctk-corpus",
    "musdb18hq": "musdb18",
    "fsd50k": "fsd50k.",
    "fsdkaggle2018": "fsdkaggle2018.",
}
_ARCHIVE_SUFFIXES = (".zip", ".z01", ".gz", ".part")


def list_corpus_recordings(root: Path, label_mapper: LabelMapper) -> Listing:
    """Yield the recordings and exclusions of all corpora below `root`.

    Raise ScenegenError if there is no corpus, or if one is incomplete or not extracted.
    """
    if not root.is_dir():
        raise ScenegenError(f"--corpora {root}: there is no such directory")
    tree = DirectoryTree(root)
    items = [
        *vctk.list_vctk_recordings(tree, label_mapper),
        *musdb.list_musdb_recordings(tree, label_mapper),
        *freesound.list_freesound_recordings(tree, label_mapper),
    ]
    listed_corpora = {item.corpus for item in items}
    for corpus, prefix in _CORPUS_PREFIXES.items():
        if corpus in listed_corpora:
            continue
        for path in tree.find_by_prefix(prefix):
            if path.name.lower().endswith(_ARCHIVE_SUFFIXES):
                raise ScenegenError(
                    f"the archive {path} is not extracted. Extract it, or run `scenegen bank download {corpus} "
                    f"--corpora {path.parent}` to verify and extract it"
                )
            if path.is_dir():
                raise ScenegenError(
                    f"{path} appears to be part of {corpus}, but no audio of that corpus was found in {root}; "
                    "extract the corpus's audio archives in that directory"
                )
    if not items:
        raise ScenegenError(
            f"{root} contains none of VCTK, MUSDB18-HQ, FSD50K and FSDKaggle2018. Download them with `scenegen bank "
            "download`. For a directory with one subdirectory per class, use `scenegen bank build --folder`"
        )
    yield from items
