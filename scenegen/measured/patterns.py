"""Loading of source directivity patterns from SOFA files, as gains per direction and octave band."""

from functools import lru_cache

import numpy as np

from scenegen.acoustics import BANDS_HZ
from scenegen.acoustics.directions import directions_to_vectors, make_fibonacci_sphere, vectors_to_directions
from scenegen.acoustics.directivity import DirectivityPattern, compute_source_axes, get_builtin_pattern, make_pattern
from scenegen.measured.geometry import SofaGeometry, is_coplanar, validate_sphere_coverage
from scenegen.measured.sofa import open_sofa
from scenegen.recipe.measured import PatternFile
from scenegen.recipe.models import Recipe
from scenegen.support.errors import ScenegenError

_RECIPE_KEY = "sources.directivity"
_MIN_DIRECTION_COUNT = 6
_GRID = make_fibonacci_sphere(400)  # uniform, unlike most measurement grids
_BEAM_BANDS = [index for index, hz in enumerate(BANDS_HZ) if 2000 <= hz <= 8000]
_MIN_BEAM_STRENGTH = 0.2  # length of the power-weighted mean direction; a cardioid has 0.5
_MAX_BEAM_OFFSET_DEG = 45
_MIN_POWER_RATIO = 0.1  # in each band, measurements below this fraction of the maximum power are not compared
_MIN_SIMILARITY = 0.9  # cosine similarity of the gains of two measurements of one source

_Measurement = tuple[np.ndarray, np.ndarray]  # unit vectors [n, 3], and the powers [n, bands] in those directions


def _compute_band_powers(transfer_functions: np.ndarray, frequencies_hz: np.ndarray) -> np.ndarray:
    """Return the octave-band powers [measurements, R, bands], with NaN where data is missing.

    An octave without any measured frequency uses the nearest bins.
    """
    powers = np.square(np.abs(transfer_functions))
    is_finite = np.isfinite(powers)
    powers[~is_finite] = 0
    # If most directions lack a frequency, drop that frequency instead of those directions.
    counts = is_finite.sum(axis=1).max(axis=0)
    is_measured = powers.any(axis=(0, 1)) & (frequencies_hz > 0) & (counts > counts.max() / 2)
    if not is_measured.any():
        return np.full((*powers.shape[:2], len(BANDS_HZ)), np.nan)
    octaves = np.abs(np.log2(frequencies_hz[is_measured] / np.array(BANDS_HZ)[:, None]))
    weights = (octaves <= np.maximum(0.5, octaves.min(axis=1, keepdims=True))).T.astype(float)
    bin_counts = is_finite[..., is_measured] @ weights
    band_powers = powers[..., is_measured] @ weights / np.where(bin_counts, bin_counts, np.nan)
    # One driver of a loudspeaker may have been measured in its own range only.
    return np.where(bin_counts.any(axis=1, keepdims=True), band_powers, 0)


def _drop_missing_directions(vectors: np.ndarray, powers: np.ndarray) -> _Measurement:
    """Drop the directions whose power is NaN or zero. Keep the zeros if they are nulls of the pattern.

    Zeros are nulls if the gains of their neighbors decrease towards them.
    """
    from scipy.spatial import KDTree

    is_finite = np.isfinite(powers).all(axis=1) & np.isfinite(vectors).all(axis=1)
    vectors, powers = vectors[is_finite], powers[is_finite]
    if not (is_nonzero := powers.any(axis=1)).any():
        return vectors[:0], powers[:0]
    chords, nearest = KDTree(vectors[is_nonzero]).query(vectors[~is_nonzero])
    gains = np.sqrt(powers[is_nonzero] / (powers.max(axis=0) + 1e-300)).max(axis=1)
    are_nulls = (gains[nearest] <= np.minimum(1.1 * chords, 0.75)).all()
    return (vectors, powers) if are_nulls else (vectors[is_nonzero], powers[is_nonzero])


def _count_directions(vectors: np.ndarray) -> int:
    return len(np.unique(vectors.round(4) + 0.0, axis=0))


def _find_polar_plane(vectors: np.ndarray) -> np.ndarray | None:
    """Return the normal of the plane if `vectors` go around a great circle through the front, as a polar plot does."""
    normal = np.linalg.eigh(vectors.T @ vectors)[1][:, 0]
    if np.abs(vectors @ normal).max() > 0.02 or abs(normal[0]) > 0.02:
        return None
    return normal if vectors[:, 0].min() < -0.8 < 0.8 < vectors[:, 0].max() else None


def _interpolate_powers(measurement: _Measurement, targets: np.ndarray) -> np.ndarray:
    """Return the powers [n, bands] towards unit `targets` [n, 3]. A polar plot is rotated about the front axis."""
    from scipy.spatial import KDTree

    vectors, powers = measurement
    tree, gains = KDTree(vectors), np.sqrt(powers)

    def interpolate_gains(points: np.ndarray) -> np.ndarray:
        chords, nearest = tree.query(points, k=list(range(1, 1 + min(4, len(vectors)))))
        weights = 1 / (chords + 1e-6) ** 2
        return np.einsum("nk,nkb->nb", weights / weights.sum(axis=1, keepdims=True), gains[nearest])

    if (normal := _find_polar_plane(vectors)) is None:
        return np.square(interpolate_gains(targets))
    lateral_axis, radii = np.cross(normal, (1, 0, 0)), np.linalg.norm(targets[:, 1:], axis=1, keepdims=True)
    if np.ptp(vectors @ lateral_axis) < 1.2:  # a half circle is mirrored to the other side
        lateral_axis *= np.sign(np.sum(vectors @ lateral_axis))
        return np.square(interpolate_gains(targets * (1, 0, 0) + radii * lateral_axis))
    weights = (1 + (targets @ lateral_axis)[:, None] / (radii + 1e-12)) / 2
    positive_gains, negative_gains = (
        interpolate_gains(targets * (1, 0, 0) + sign * radii * lateral_axis) for sign in (1, -1)
    )
    return np.square(weights * positive_gains + (1 - weights) * negative_gains)


def _read_measurements(file: PatternFile) -> tuple[list[_Measurement], bool, bool]:
    """Return the patterns in the source's frame, whether the file has MIDINote, and whether it has SourceView."""
    with open_sofa(file) as sofa:
        has_view, has_midi_pitches = sofa.has_entry("SourceView"), sofa.has_entry("MIDINote")
        is_free_field = "Directivity" in sofa.convention or sofa.convention.startswith("General")
        if sofa.sizes["R"] < _MIN_DIRECTION_COUNT and not (has_view and is_free_field):
            raise ScenegenError(
                f"{file.path} is not a source directivity: it has {sofa.sizes['R']} receivers; "
                f"expected at least {_MIN_DIRECTION_COUNT} around the source"
            )
        vectors = SofaGeometry(sofa, file.angles, _RECIPE_KEY).compute_receiver_directions()
        frequencies_hz, transfer_functions = sofa.read_transfer_functions()
    powers = _compute_band_powers(transfer_functions, frequencies_hz)
    # On a turntable, each measurement adds a few directions to one pattern.
    is_partial = _count_directions(vectors[0]) < _MIN_DIRECTION_COUNT or is_coplanar(np.nan_to_num(vectors[0]))
    if is_partial and np.ptp(vectors, axis=0).max() > 0.01:
        vectors, powers = vectors.reshape(1, -1, 3), powers.reshape(1, -1, len(BANDS_HZ))
    if isinstance(file.measurement, int):
        if file.measurement >= len(vectors):
            raise ScenegenError(
                f"{_RECIPE_KEY}.measurement={file.measurement} is out of range: "
                f"{file.path} has the patterns 0 to {len(vectors) - 1}"
            )
        vectors, powers = vectors[[file.measurement]], powers[[file.measurement]]
    measurements = [pair for pair in map(_drop_missing_directions, vectors, powers, strict=True) if len(pair[0])]
    if not measurements:
        raise ScenegenError(f"{file.path} contains no usable directivity data: all values are zero or NaN")
    return measurements, has_midi_pitches, has_view


def _validate_coverage(vectors: np.ndarray, file_name: str) -> None:
    """Raise ScenegenError unless the unit `vectors` [n, 3] cover the sphere or form a polar plot."""
    if (direction_count := _count_directions(vectors)) < _MIN_DIRECTION_COUNT:
        raise ScenegenError(
            f"{file_name} is not a source directivity: it has data for {direction_count} directions; "
            f"expected at least {_MIN_DIRECTION_COUNT}"
        )
    if _find_polar_plane(vectors) is None:
        validate_sphere_coverage(vectors, file_name)


def _validate_single_source(powers: np.ndarray, file_name: str) -> None:
    """Raise ScenegenError if the measurements in `powers` [count, directions, bands] differ within a band."""
    totals = powers.sum(axis=1)
    gains = np.sqrt(powers / (totals[:, None] + 1e-300))
    strongest = np.take_along_axis(gains, totals.argmax(axis=0)[None, None], axis=0)
    differs = ((gains * strongest).sum(axis=1) < _MIN_SIMILARITY) & (totals > _MIN_POWER_RATIO * totals.max(axis=0))
    if differs.sum(axis=1).max() > 1:  # two drivers differ in the band of their crossover
        raise ScenegenError(
            f"{file_name} has {len(powers)} measurements with different patterns, so it may describe several sources. "
            f"To select one, use --set {_RECIPE_KEY}.measurement=0 (up to {len(powers) - 1}). "
            "To sum their powers, set that key to all"
        )


def _validate_front_direction(powers: np.ndarray, file_name: str) -> None:
    """Raise ScenegenError if the main lobe of `powers` [directions, bands] on `_GRID` points away from +x."""
    beam = (_GRID.T @ (powers / (powers.sum(axis=0) + 1e-300)))[:, _BEAM_BANDS].mean(axis=1)
    strength = np.linalg.norm(beam)
    if strength < _MIN_BEAM_STRENGTH or beam[0] > strength * np.cos(np.radians(_MAX_BEAM_OFFSET_DEG)):
        return
    if np.abs(beam).max() > 0.9 * strength:  # sources are mounted along an axis
        beam = np.where(np.abs(beam) == np.abs(beam).max(), beam, 0)
    azimuth, elevation = np.rint(vectors_to_directions(beam)).astype(int)
    raise ScenegenError(
        f"{file_name} has no SourceView, and its main lobe is at azimuth {azimuth}°, elevation {elevation}° instead of "
        f"+x. If that is the front of the source, use --set '{_RECIPE_KEY}.front_deg=[{azimuth}, {elevation}]'. "
        "Otherwise set that key to [0, 0]"
    )


def _read_pattern(file: PatternFile) -> DirectivityPattern:
    """Read and validate a SOFA directivity. In each band, the strongest direction gets a gain of 1."""
    measurements, has_midi_pitches, has_view = _read_measurements(file)
    if file.front_deg:
        axes = compute_source_axes(np.zeros(3), directions_to_vectors(np.array(file.front_deg)), 0)
        measurements = [(vectors @ axes, powers) for vectors, powers in measurements]
    for vectors, _ in measurements:
        _validate_coverage(vectors, file.path)
    grid_powers = np.array([_interpolate_powers(measurement, _GRID) for measurement in measurements])
    if file.measurement is None and not has_midi_pitches:
        _validate_single_source(grid_powers, file.path)
    if not (has_view or file.front_deg):
        _validate_front_direction(grid_powers.sum(axis=0), file.path)
    # The notes of an instrument, or the drivers of a loudspeaker, add in power.
    vectors = max((vectors for vectors, _ in measurements), key=len)
    powers = np.sum([_interpolate_powers(measurement, vectors) for measurement in measurements], axis=0)
    # If one driver is selected, a band outside its frequency range copies the nearest band inside it.
    bands = np.flatnonzero(powers.any(axis=0))
    powers = powers[:, bands[np.abs(bands - np.arange(len(BANDS_HZ))[:, None]).argmin(axis=1)]]
    combined_measurement = vectors, powers / powers.max(axis=0)
    options = (file.angles, file.measurement, file.front_deg)
    # Patterns compare by name, so the name must identify the content and the options.
    name = f"{file.name} ({file.sha256[:8]}{f', {options}' * (options != ((), None, None))})"
    return make_pattern(name, lambda targets: np.sqrt(_interpolate_powers(combined_measurement, targets)))


@lru_cache(maxsize=64)
def load_pattern(pattern: str | PatternFile) -> DirectivityPattern | None:
    """Return the pattern of a SOFA file or of a built-in name, or None for `omni`."""
    if isinstance(pattern, PatternFile):
        return _read_pattern(pattern)
    return None if pattern == "omni" else get_builtin_pattern(pattern)


def load_patterns(recipe: Recipe) -> list[DirectivityPattern | None]:
    """Load every pattern of `recipe`. An error message names the keys of the section that holds the pattern."""
    sections = {_RECIPE_KEY: recipe.sources.directivity}
    for name, rules in (recipe.sources.by_class or {}).items():
        sections[f"sources.by_class.{name}.directivity"] = rules.directivity
    patterns = []
    for key, section in sections.items():
        try:
            patterns += [load_pattern(section.resolved_pattern or "voice")] if section else []
        except ScenegenError as error:
            raise ScenegenError(str(error).replace(f"{_RECIPE_KEY}.", f"{key}.")) from None
    return patterns
