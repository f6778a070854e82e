"""Read and write the Zarr metadata of a store. Arrays and attributes added by the user are preserved, unverified."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from scenegen.fields import FIELDS
from scenegen.recipe.loading import reload_recipe
from scenegen.store import chunks
from scenegen.store.layout import StoreLayout
from scenegen.store.storage import MARKER_DIRECTORY, Storage, read_file, write_files
from scenegen.support.checksums import CHECKSUM_KEY, compute_json_checksum
from scenegen.support.errors import ScenegenError

FORMAT_VERSION = 3
METADATA_KEY = "zarr.json"
BACKUP_METADATA_KEY = f"{MARKER_DIRECTORY}/spare.json"  # without the group metadata, no scene could be read

Metadata = dict[str, Any]

_ATTRIBUTE_TYPES = {
    "scenegen_store": int,
    "recipe": dict,
    "bank_fingerprint": str,
    "renderer_version": int,
    "bank_corpora": list,
    "synthetic_sounds": bool,
    "class_names": list,
    "scenegen_version": str,
    "arrays": list,
    "shard_scenes": int,
}
_OPTIONAL_ATTRIBUTES = ("notice",)
_COMPARED_ARRAY_KEYS = (
    "zarr_format",
    "node_type",
    "data_type",
    "chunk_grid",
    "chunk_key_encoding",
    "fill_value",
    "codecs",
)


class CorruptMetadataError(ScenegenError):
    """The group metadata is missing or corrupt, and a backup exists."""


def parse_json_object(data: bytes | None) -> Metadata:
    """Return the JSON object in `data`, or an empty dict if `data` is None or invalid."""
    try:
        return dict(json.loads(data or b""))
    except ValueError, TypeError, RecursionError:
        return {}


def _get_nested_dict(metadata: Any, *keys: str) -> Metadata:
    """Return the dict at the path `keys` in `metadata`, or an empty dict if there is none."""
    for key in keys:
        metadata = metadata.get(key) if isinstance(metadata, dict) else None
    return metadata if isinstance(metadata, dict) else {}


def get_consolidated_arrays(group: Metadata) -> Metadata:
    """Return the copies of the arrays' metadata that the `group` metadata contains, by array name."""
    return _get_nested_dict(group, "consolidated_metadata", "metadata")


def build_array_metadata(layout: StoreLayout, name: str) -> Metadata:
    """Return the content of the zarr.json file of the array `name`."""
    field = layout.fields[name]
    bytes_codec = {"name": "bytes", "configuration": {"endian": "little"}}
    codecs: list[Metadata] = [bytes_codec, *chunks.CODEC_METADATA[layout.get_codec(name)], {"name": "crc32c"}]
    if layout.has_chunk_per_scene(name):
        sharding = {
            "chunk_shape": [1, *field.shape],
            "codecs": codecs,
            "index_codecs": [bytes_codec, {"name": "crc32c"}],
            "index_location": "end",
        }
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [layout.published_count, *field.shape],
        "data_type": field.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [layout.shard_scenes, *field.shape]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": field.allocate_array().dtype.type(field.fill_value).item(),
        "codecs": codecs,
        "attributes": {},
        "dimension_names": ["scene", *field.dimensions],
    }


def is_valid_array_metadata(actual: Any, layout: StoreLayout, name: str) -> bool:
    """Return whether `actual` describes the array `name` correctly, as written by scenegen or by the zarr library."""

    def serialize_compared_keys(metadata: Metadata) -> str:
        # In an unfinished store, an array's shape may be one update ahead of the group metadata.
        keys = [*_COMPARED_ARRAY_KEYS, "dimension_names", *["shape"] * (layout.published_count == layout.planned_count)]
        text = json.dumps([metadata.get(key) for key in keys], sort_keys=True)
        # The zarr library omits the byte order of single-byte types.
        is_single_byte = layout.fields[name].dtype in ("bool", "int8", "uint8")
        return text.replace('"configuration": {"endian": "little"}, ', "") if is_single_byte else text

    return isinstance(actual, dict) and serialize_compared_keys(actual) == serialize_compared_keys(
        build_array_metadata(layout, name)
    )


def _compute_checksum(layout: StoreLayout) -> str:
    fields = {
        name: [field.dtype, field.dimensions, field.shape, field.fill_value] for name, field in layout.fields.items()
    }
    return compute_json_checksum({"attributes": layout.attributes, "fields": fields})


def encode_group_metadata(
    layout: StoreLayout, arrays: Metadata | None = None, previous_group: Metadata | None = None
) -> bytes:
    """Return the content of the group's zarr.json, preserving the attributes that the user added to `previous_group`.

    It includes the metadata of `arrays` (consolidated metadata), so a single write makes new scenes visible.
    """
    arrays = arrays or {name: build_array_metadata(layout, name) for name in layout.fields}
    checksum_attribute = {CHECKSUM_KEY: _compute_checksum(layout)} if layout.attributes["scenegen_store"] > 1 else {}
    group = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": _get_nested_dict(previous_group, "attributes") | layout.attributes | checksum_attribute,
        "consolidated_metadata": {
            "kind": "inline",
            "must_understand": False,
            "metadata": arrays,
        },
    }
    return json.dumps(group, indent=1).encode()


def read_array_metadata(storage: Storage, names: list[str]) -> Metadata:
    """Return the parsed zarr.json of each array in `names`. A missing or invalid file gives an empty dict."""
    contents = storage.read_ranges([(f"{name}/{METADATA_KEY}", None, None) for name in names])
    return dict(zip(names, map(parse_json_object, contents), strict=True))


def _find_user_nodes(storage: Storage, paths: list[str]) -> Metadata:
    """Return the metadata of the `paths` that are Zarr arrays or groups, and of the groups' members, recursively."""
    nodes = {path: node for path, node in read_array_metadata(storage, paths).items() if "node_type" in node}
    for path in [path for path, node in nodes.items() if node["node_type"] == "group"]:
        nodes |= _find_user_nodes(storage, [f"{path}/{name}" for name in storage.list_names(path)])
    return nodes


def publish_metadata(storage: Storage, layout: StoreLayout) -> None:
    """Write all metadata files, the group's last, which makes `layout.published_count` scenes visible to readers."""
    arrays = {
        name: build_array_metadata(layout, name) | {"attributes": _get_nested_dict(previous, "attributes")}
        for name, previous in read_array_metadata(storage, list(layout.fields)).items()
    }
    user_nodes = _find_user_nodes(
        storage, sorted(set(storage.list_names()) - {*arrays, MARKER_DIRECTORY, METADATA_KEY})
    )
    group = encode_group_metadata(layout, arrays | user_nodes, parse_json_object(read_file(storage, METADATA_KEY)))
    files = {f"{name}/{METADATA_KEY}": json.dumps(array, indent=1).encode() for name, array in arrays.items()}
    write_files(storage, files | {BACKUP_METADATA_KEY: encode_group_metadata(layout)})
    write_files(storage, {METADATA_KEY: group})


def _parse_layout(storage: Storage, group: Metadata) -> StoreLayout:
    """Parse the `group` metadata. Raise LookupError, TypeError or ValueError if it is corrupt."""
    stored = group["attributes"]
    attributes = {key: stored[key] for key in stored if key in (*_ATTRIBUTE_TYPES, *_OPTIONAL_ATTRIBUTES)}
    if any(type(attributes[key]) is not expected_type for key, expected_type in _ATTRIBUTE_TYPES.items()):
        raise TypeError
    # The zarr library drops the consolidated metadata when it modifies a group that was opened without it.
    all_arrays = get_consolidated_arrays(group) or read_array_metadata(storage, attributes["arrays"])
    arrays = {name: all_arrays[name] for name in attributes["arrays"]}
    fields = {
        name: replace(FIELDS[name], dtype=array["data_type"], shape=tuple(array["shape"][1:]))
        for name, array in arrays.items()
    }
    layout = StoreLayout(attributes, fields, arrays["audio"]["shape"][0])
    has_checksum = CHECKSUM_KEY in stored or attributes["scenegen_store"] > 1
    if has_checksum and stored[CHECKSUM_KEY] != _compute_checksum(layout):
        raise ValueError
    if any(
        array["shape"][0] != layout.published_count or not is_valid_array_metadata(array, layout, name)
        for name, array in arrays.items()
    ):
        raise ValueError
    if not 0 <= layout.published_count <= layout.planned_count:
        raise ValueError
    try:
        reload_recipe(attributes["recipe"])
    except ScenegenError as error:
        raise ValueError(error) from None
    return layout


def _get_format_version(group: Metadata) -> Any:
    return _get_nested_dict(group, "attributes").get("scenegen_store")


def read_layout(storage: Storage, key: str = METADATA_KEY) -> StoreLayout:
    """Return the layout in the group metadata file `key`. Raise ScenegenError if it is not that of a valid store."""
    group = parse_json_object(data := read_file(storage, key))
    version = _get_format_version(group)
    is_newer = isinstance(version, int) and version > FORMAT_VERSION
    if not is_newer:
        with suppress(LookupError, TypeError, ValueError):
            return _parse_layout(storage, group)
    backup = parse_json_object(read_file(storage, BACKUP_METADATA_KEY)) if key == METADATA_KEY else {}
    if is_newer and _get_format_version(backup) in (None, version):
        raise ScenegenError(
            f"{storage} has store format {version}: upgrade scenegen, which now reads formats up to {FORMAT_VERSION}"
        )
    if backup:
        raise CorruptMetadataError(
            f"{storage}/{key} is missing or corrupt; run `scenegen verify {storage} --repair` to restore it"
        )
    if data is None:
        raise ScenegenError(f"{storage} is not a store: it has no {key}. Expected the output of `scenegen run`")
    if group.get("zarr_format") and version is None:
        raise ScenegenError(
            f"{storage} is Zarr data that scenegen did not write: {key} has no attribute scenegen_store"
        )
    raise ScenegenError(f"{storage}/{key} is corrupt and has no valid backup; render the store again to a new --out")


def is_valid_group_metadata(storage: Storage, key: str) -> bool:
    """Return whether the file `key` contains valid group metadata."""
    with suppress(LookupError, TypeError, ValueError):
        return bool(_parse_layout(storage, parse_json_object(read_file(storage, key))))
    return False


def recover_layout(storage: Storage) -> StoreLayout:
    """Return the layout of a store, from the backup if the group metadata is corrupt."""
    try:
        return read_layout(storage)
    except CorruptMetadataError:
        return read_layout(storage, BACKUP_METADATA_KEY)
