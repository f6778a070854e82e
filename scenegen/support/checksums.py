"""Checksums of file contents, and of the JSON metadata of banks and stores."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import google_crc32c
import numpy as np

CHECKSUM_KEY = "checksum"


def compute_crc32c(content: bytes | memoryview | np.ndarray, *, initial_crc: int = 0) -> int:
    """Return the CRC-32C of the contiguous `content`, continuing from `initial_crc`, the CRC of the preceding bytes."""
    # google_crc32c accepts bytes and arrays, but not a memoryview.
    return google_crc32c.extend(initial_crc, np.frombuffer(content, np.uint8))


def compute_json_checksum(metadata: Mapping[str, Any]) -> str:
    """Return a checksum of `metadata` without its CHECKSUM_KEY. It is independent of whitespace and key order."""
    payload = {key: value for key, value in metadata.items() if key != CHECKSUM_KEY}
    return hashlib.sha256(json.dumps(payload, sort_keys=True).encode()).hexdigest()[:16]
