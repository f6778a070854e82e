"""A reader for the data of a SOFA file (AES69).

Only the entries that are used are validated, since real files often violate the standard.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from scenegen.settings.file_references import FileReference
from scenegen.support.errors import ScenegenError
from scenegen.support.sofa import lock_sofa_library
from scenegen.support.system_resources import validate_memory_size

_SOS_DURATION_S = 0.025  # of the impulse response that is computed from second-order sections
_BIN_TOLERANCE = 0.02  # in bins; frequencies may be rounded


class SofaFile:
    """An open SOFA file. Keys are spelled as in sofar: `Data_IR`, `SourcePosition_Type`, `GLOBAL_License`.

    The data of one measurement and one emitter is one multichannel impulse response (IR). IRs are indexed with the
    emitter varying fastest.
    """

    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self.name = stream, name

    def _find_entry(self, key: str) -> Any:
        try:
            return getattr(self._stream, key)
        except AttributeError, KeyError:
            return None

    def get_text(self, key: str) -> str:
        """Return the attribute `key` as a stripped string, which is empty if the attribute is absent."""
        return str(self._find_entry(key) or "").strip()

    def get_data_attribute(self, name: str) -> str:
        """Return an attribute of the data variable, or else the global attribute of that name."""
        return str(getattr(self._get_variable(self._data_key), name, "")).strip() or self.get_text(f"GLOBAL_{name}")

    def has_entry(self, key: str) -> bool:
        return self._find_entry(key) is not None

    def _get_variable(self, key: str) -> Any:
        if not hasattr(variable := self._find_entry(key), "dimensions"):
            raise ScenegenError(
                f"{self.name} has no variable {key.replace('_', '.')}; expected a complete SOFA (AES69) file"
            )
        return variable

    def _read_unvalidated_values(self, key: str, index: Any = ...) -> np.ndarray:
        """Return the values with NaN for those that were never written."""
        return np.ma.filled(self._get_variable(key)[index].astype(float), np.nan)

    def read_values(self, key: str) -> np.ndarray:
        """Return the variable `key`. Raise ScenegenError if a value is missing or not finite."""
        if not np.isfinite(values := self._read_unvalidated_values(key)).all():
            raise ScenegenError(f"{self.name} has values in {key.replace('_', '.')} that are missing or not finite")
        return values

    def _get_dimensions(self, key: str, axes: str) -> str:
        """Return the variable's dimension names. If they are nonstandard, assume the leading `axes`."""
        names = [name.upper() for name in self._get_variable(key).dimensions]
        named_dimensions = [name for name in names if name != "I"]
        if set(named_dimensions) <= set(axes) and len(set(named_dimensions)) == len(named_dimensions):
            return "".join(names)
        if len(names) > len(axes):
            raise ScenegenError(f"{self.name}: {key.replace('_', '.')} has the unsupported dimensions {names}")
        return axes[: len(names)]

    def read_array(self, key: str, axes: str, measurement: int | None = None) -> np.ndarray:
        """Return a variable with its dimensions in the order of `axes`. Absent ones have size 1. It may contain NaN."""
        names = self._get_dimensions(key, axes)
        selected = slice(None) if measurement is None else slice(measurement, measurement + 1)
        values = self._read_unvalidated_values(
            key, tuple({"I": 0, "M": selected}.get(name, slice(None)) for name in names)
        )
        names = names.replace("I", "")
        absent = "".join(axis for axis in axes if axis not in names)
        return values.reshape(values.shape + (1,) * len(absent)).transpose([(names + absent).index(a) for a in axes])

    @property
    def convention(self) -> str:
        return self.get_text("GLOBAL_SOFAConventions")

    @cached_property
    def _data_key(self) -> str:
        for key in ("Data_IR", "Data_Real", "Data_SOS"):
            if self.has_entry(key):
                return key
        raise ScenegenError(
            f"{self.name} ({self.convention}) has none of Data.IR, Data.Real and Data.SOS; "
            "expected impulse responses, transfer functions or second-order sections"
        )

    @property
    def has_transfer_functions(self) -> bool:
        return self._data_key == "Data_Real"

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The data's dimensions: measurements M, receivers R, samples or frequencies N, and emitters E."""
        sizes = dict(
            zip(self._get_dimensions(self._data_key, "MRNE"), self._get_variable(self._data_key).shape, strict=True)
        )
        if "N" not in sizes or not all(sizes.values()):
            raise ScenegenError(f"{self.name} has no data: its dimensions are {sizes}; expected N, and no size of 0")
        return dict.fromkeys("MRE", 1) | sizes

    @property
    def ir_count(self) -> int:
        return self.sizes["M"] * self.sizes["E"]

    def _read_data(self, key: str, measurement: int | None) -> np.ndarray:
        """Return the data variable `key` as [IRs, R, N], for one measurement or for all."""
        if measurement is None:
            validate_memory_size(self.name, 8.0 * np.prod(list(self.sizes.values())), "the file's directions or taps")
        values = self.read_array(key, "MRNE", measurement)
        return np.moveaxis(values, 3, 1).reshape(-1, *values.shape[1:3])

    @cached_property
    def _frequencies_hz(self) -> np.ndarray:
        if len(frequencies_hz := self.read_values("N").ravel()) != self.sizes["N"]:
            raise ScenegenError(
                f"{self.name} has {len(frequencies_hz)} frequencies in N for {self.sizes['N']} bins; "
                "expected one frequency in the variable N for each bin of the transfer functions"
            )
        return frequencies_hz

    @cached_property
    def _dft_grid(self) -> tuple[int, float]:
        """The DFT bin of the first frequency, and the spacing of the bins in Hz."""
        frequencies_hz = self._frequencies_hz
        if (spacing_hz := (frequencies_hz[-1] - frequencies_hz[0]) / max(1, len(frequencies_hz) - 1)) > 0:
            start_bin = round(frequencies_hz[0] / spacing_hz)
            errors = frequencies_hz / spacing_hz - start_bin - np.arange(len(frequencies_hz))
            if 0 <= start_bin < len(frequencies_hz) and np.abs(errors).max() < _BIN_TOLERANCE:
                return start_bin, float(spacing_hz)
        raise ScenegenError(
            f"{self.name} ({self.convention}) has transfer functions whose frequencies N are not the bins of a DFT "
            "from 0 Hz up, so they do not determine impulse responses; "
            "use a file with impulse responses (Data.IR)"
        )

    @cached_property
    def sample_rate(self) -> float:
        if self.has_transfer_functions:
            rates = np.array([round(2 * self._dft_grid[1] * (self._dft_grid[0] + self.sizes["N"] - 1), 2)])
        else:
            rates = self.read_values("Data_SamplingRate")
        if np.ptp(rates) or not 4000 <= rates.max() <= 768_000:
            raise ScenegenError(
                f"{self.name} has the sample rates {np.unique(rates)} Hz; expected one from 4 to 768 kHz"
            )
        return float(rates.max())

    def read_transfer_functions(self, measurement: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the frequencies in Hz, and the transfer functions [IRs, R, frequencies] with NaN for missing data."""
        if self.has_transfer_functions:
            real, imaginary = (self._read_data(key, measurement) for key in ("Data_Real", "Data_Imag"))
            return self._frequencies_hz, real + 1j * imaginary
        irs = self.read_impulse_responses(measurement)
        return np.fft.rfftfreq(irs.shape[-1], 1 / self.sample_rate), np.fft.rfft(irs)

    def read_impulse_responses(self, measurement: int | None = None) -> np.ndarray:
        """Return [IRs, R, taps] for one or all measurements, with NaN where data is missing."""
        if self.has_transfer_functions:
            transfer_functions = self.read_transfer_functions(measurement)[1]
            transfer_functions = np.pad(
                transfer_functions, ((0, 0), (0, 0), (self._dft_grid[0], 0)), constant_values=np.nan
            )
            # Measurements often omit 0 Hz. It gets the magnitude of the next bin; other omitted bins are 0.
            transfer_functions[..., 1 : self._dft_grid[0]] = 0
            transfer_functions[..., 0] = np.where(
                np.isfinite(transfer_functions[..., 0]), transfer_functions[..., 0], np.abs(transfer_functions[..., 1])
            )
            return np.fft.irfft(transfer_functions)
        values = self._read_data(self._data_key, measurement)
        if self._data_key == "Data_SOS":
            return self._sos_to_impulse_responses(values)
        # Trailing NaN pads IRs of unequal length.
        is_padding = np.logical_and.accumulate(np.isnan(values).all(axis=1, keepdims=True)[..., ::-1], axis=-1)
        return np.where(is_padding[..., ::-1], 0, values)

    def _sos_to_impulse_responses(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert cascades of second-order sections [IRs, R, 6 * sections] to impulse responses [IRs, R, taps]."""
        if coefficients.shape[-1] % 6:
            raise ScenegenError(
                f"{self.name}: Data.SOS has {coefficients.shape[-1]} coefficients, not a multiple of 6; "
                "expected 6 for each second-order section"
            )
        tap_count = 2 * round(_SOS_DURATION_S * self.sample_rate / 2)
        delays = np.exp(-2j * np.pi * np.arange(3)[:, None] * np.fft.rfftfreq(tap_count))
        transfer_functions = np.ones((*coefficients.shape[:2], delays.shape[1]), complex)
        with np.errstate(invalid="ignore", divide="ignore"):  # all-zero sections are missing data
            for section in np.split(coefficients, coefficients.shape[-1] // 6, axis=-1):
                transfer_functions *= (section[..., :3] @ delays) / (section[..., 3:] @ delays)
            return np.fft.irfft(transfer_functions)

    def read_delays(self) -> np.ndarray:
        """Return Data.Delay [IRs, R]: the delay in samples to add to each stored IR."""
        delays = self.read_array("Data_Delay", "MRE") if self.has_entry("Data_Delay") else np.zeros((1, 1, 1))
        return self.broadcast_variable("Data.Delay", delays, "MRE").swapaxes(1, 2).reshape(self.ir_count, -1)

    def broadcast_variable(self, key: str, values: np.ndarray, axes: str) -> np.ndarray:
        """Broadcast the leading dimensions of `values`, from the variable `key`, to the data's sizes along `axes`."""
        shape = tuple(self.sizes[axis] for axis in axes)
        if any(actual not in (1, expected) for actual, expected in zip(values.shape, shape, strict=False)):
            raise ScenegenError(
                f"{self.name}: {key} has the size {values.shape[: len(axes)]} along {axes}, but the data has {shape}"
                "; each size must be 1 or equal to that of the data"
            )
        return np.broadcast_to(values, shape + values.shape[len(axes) :])

    def reject_directivity_convention(self) -> None:
        """Raise ScenegenError if the file describes a source directivity."""
        if "Directivity" in self.convention:
            raise ScenegenError(
                f"{self.name} is a source directivity ({self.convention}); expected impulse responses of a room or "
                "a receiver. Use the file as sources.directivity.pattern"
            )


@contextmanager
def open_sofa(file: FileReference) -> Iterator[SofaFile]:
    """Open `file` for streaming reads. NetCDF errors are converted to ScenegenError."""
    path = file.get_local_path()
    with lock_sofa_library() as sofar:
        try:
            with sofar.SofaStream(str(path)) as stream:
                yield SofaFile(stream, file.path)
        except (OSError, RuntimeError) as error:
            if not str(error).count("NetCDF"):
                raise
            raise ScenegenError(f"{file.path} is not a SOFA file, or is damaged") from None
