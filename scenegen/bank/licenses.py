"""Normalization of license URLs and names, and classification of licenses by commercial use."""

import re
from typing import Literal

from scenegen.support.csv_io import normalize_name

UNKNOWN_LICENSE = "unknown"

_SPELLINGS = {
    "CC0": ["cc0", "creativecommons0", "cczero", "zero"],
    "Public domain": ["publicdomain", "pd", "mark"],
    "CC BY": ["ccby", "by", "attribution", "creativecommonsattribution"],
    "CC BY-SA": ["ccbysa", "bysa", "attributionsharealike"],
    "CC BY-NC": ["ccbync", "bync", "attributionnoncommercial"],
    "CC BY-NC-SA": ["ccbyncsa", "byncsa"],
    "CC BY-ND": ["ccbynd", "bynd"],
    "CC BY-NC-ND": ["ccbyncnd", "byncnd"],
    "Sampling+": ["sampling"],
    "ODC-By": ["odcby"],
    "MIT": ["mit"],
    "Apache": ["apache"],
    "Own": ["own"],  # The user holds the rights.
}
_NAMES_BY_SPELLING = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
# Sampling+ is excluded because it forbids advertising, and ND because a rendered scene is a derivative work.
_COMMERCIAL_LICENSES = {"CC0", "Public domain", "CC BY", "CC BY-SA", "ODC-By", "MIT", "Apache", "Own"}
_NONCOMMERCIAL_PATTERN = re.compile(
    r"\bnc\b|non.?commercial|(academic|research|educational)( \w+)? only|all rights reserved", re.I
)


def _parse_license(text: str) -> tuple[str | None, str]:
    """Return the canonical name of the license in `text`, or None if it is not recognized, and its version."""
    if url := re.search(r"creativecommons\.org/(?:licenses|publicdomain)/([^/]+)/?(\d\.\d)?", text.lower()):
        return _NAMES_BY_SPELLING.get(normalize_name(url[1])), url[2] or ""
    name_text, _, version = re.split(r"([ -]?(?=\d[.,]\d)|$)", text, maxsplit=1)
    return _NAMES_BY_SPELLING.get(normalize_name(name_text)), re.sub(r"^(\d),", r"\1.", version)


def normalize_license(text: str) -> str:
    """Return the canonical name, such as 'CC BY 3.0' for a Creative Commons URL. Unrecognized text is unchanged."""
    name, version = _parse_license(text.strip())
    return f"{name} {version}".strip() if name else text.strip() or UNKNOWN_LICENSE


def is_commercial_use_allowed(license_name: str) -> bool:
    """Return whether the license is known to allow commercial use, and has no additional terms after its version."""
    name, version = _parse_license(license_name)
    return name in _COMMERCIAL_LICENSES and bool(
        re.fullmatch(r"(\d\.\d( (international|unported|universal))?)?", version.lower())
    )


def classify_commercial_use(license_name: str) -> Literal["yes", "no", "unknown"]:
    """Return whether the license allows commercial use, or "unknown" if its text does not determine that."""
    if is_commercial_use_allowed(license_name):
        return "yes"
    name = _parse_license(license_name)[0]
    return (
        "no"
        if (name and name not in _COMMERCIAL_LICENSES) or _NONCOMMERCIAL_PATTERN.search(license_name)
        else "unknown"
    )
