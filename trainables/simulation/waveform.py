"""IMRPhenomB: the inspiral, merger and ringdown of two black holes with aligned spins.

The model is that of Ajith et al., Phys. Rev. Lett. 106, 241101 (2011). Amplitude and phase are
functions of v = (pi M f)^(1/3), where M is the total mass in seconds.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

SOLAR_MASS_SECONDS = 4.925490947641267e-6

# Fits to numerical relativity. Columns: eta, eta chi, eta chi^2, eta^2, eta^2 chi, eta^3.
_PHASE_FITS = {
    2: (-920.91, 492.13, 135.03, 6741.9, -1053.4, -1.3397e4),
    3: (1.7022e4, -9565.9, -2182.1, -1.2137e5, 2.0752e4, 2.3859e5),
    4: (-1.2544e5, 7.5066e4, 1.3382e4, 8.7354e5, -1.6573e5, -1.6936e6),
    6: (-8.8977e5, 6.3102e5, 5.0676e4, 5.9808e6, -1.4148e6, -1.1280e7),
    7: (8.6960e5, -6.7098e5, -3.0082e4, -5.8379e6, 1.5145e6, 1.0891e7),
    8: (-3.6600e5, 3.0670e5, 631.76, 2.4265e6, -7.2180e5, -4.5524e6),
}
_MERGER_FIT = (0.64365, 0.82696, -0.27063, -0.058218, -3.9346, -7.0916)
_RINGDOWN_FIT = (0.14690, -0.12281, -0.026091, -0.024900, 0.17013, 2.3252)
_WIDTH_FIT = (-0.40979, -0.035226, 0.10082, 1.8293, -0.020169, -2.8698)
_CUTOFF_FIT = (-0.13313, -0.081719, 0.14512, -0.27140, 0.12788, 4.9220)


@dataclass(frozen=True)
class Waveform:
    """Spectra `amplitude * exp(-i phase)` that merge at time 0; each is (binaries, frequencies)."""

    amplitude: Tensor  # On an arbitrary scale: callers set the signal-to-noise ratio.
    phase: Tensor
    time: Tensor  # When the chirp sweeps through each frequency, in seconds.


def phenom_b(masses: Tensor, spins: Tensor, frequencies: Tensor) -> Waveform:
    """Waveforms at `frequencies` (Hz, above 0) for `masses` (solar) and `spins`, both (n, 2)."""
    total = masses.sum(1, keepdim=True)
    binary = _Binary(
        eta=masses.prod(1, keepdim=True) / total**2,
        chi=(masses * spins).sum(1, keepdim=True) / total,
    )
    seconds = total * SOLAR_MASS_SECONDS
    v = (math.pi * seconds) ** (1 / 3) * frequencies ** (1 / 3)

    series = binary.phase_series()
    slope_series = {k: (k - 5) / 6 * term for k, term in series.items()}
    # The fits leave the origin of time free. The strain peaks about when the chirp reaches the
    # ringdown frequency, so that moment becomes time 0. Times are d(phase)/df / 2 pi, here over M.
    v_ringdown = binary.ringdown() ** (1 / 3)
    merger_time = _polynomial(slope_series, v_ringdown) / v_ringdown**8
    v3 = v**3
    v5 = v3 * v**2
    return Waveform(
        amplitude=binary.amplitude(v),
        phase=_polynomial(series, v) / v5 - 2 * merger_time * v3,
        time=(_polynomial(slope_series, v) / (v5 * v3) - merger_time) * seconds,
    )


@dataclass(frozen=True)
class _Binary:
    """The part of the model that is free of the total mass. Frequencies are pi M f = v^3."""

    eta: Tensor  # Symmetric mass ratio, (n, 1).
    chi: Tensor  # Mass-weighted spin, (n, 1).

    def phase_series(self) -> dict[int, Tensor]:
        """By k, the factor of v^(k - 5) in the phase."""
        psi = {k: self._fit(fit) for k, fit in _PHASE_FITS.items()}
        psi[0] = torch.ones_like(self.eta)
        psi[2] += 3715 / 756
        psi[3] += 113 / 3 * self.chi - 16 * math.pi
        psi[4] += 15293365 / 508032 - 405 / 8 * self.chi**2
        return {k: 3 / (128 * self.eta) * term for k, term in psi.items()}

    def ringdown(self) -> Tensor:
        return self._kerr_frequency() / 2 + self._fit(_RINGDOWN_FIT)

    def amplitude(self, v: Tensor) -> Tensor:
        """Three pieces, scaled to meet at the merger and ringdown frequencies."""
        chi, frequency = self.chi, v**3
        last_orbit = 1 - 4.4547 * (1 - chi) ** 0.217 + 3.521 * (1 - chi) ** 0.26
        merger, ringdown = last_orbit + self._fit(_MERGER_FIT), self.ringdown()
        width = self._kerr_frequency() * (1 - chi) ** 0.45 / 4 + self._fit(_WIDTH_FIT)
        cutoff = 0.32361 + 0.048935 * chi + 0.013463 * chi**2 + self._fit(_CUTOFF_FIT)

        v_merger, v_ringdown = merger ** (1 / 3), ringdown ** (1 / 3)
        merger_scale = self._inspiral_shape(v_merger) / self._merger_shape(v_merger)
        ringdown_peak = merger_scale * self._merger_shape(v_ringdown)
        lorentzian = ringdown_peak / (1 + (2 * (frequency - ringdown) / width) ** 2)
        late = torch.where(frequency <= ringdown, merger_scale * self._merger_shape(v), lorentzian)
        whole = torch.where(frequency <= merger, self._inspiral_shape(v), late)
        return whole * (frequency <= cutoff)

    def _inspiral_shape(self, v: Tensor) -> Tensor:
        alpha2 = 451 / 168 * self.eta - 323 / 224
        alpha3 = (27 / 8 - 11 / 6 * self.eta) * self.chi
        return (1 + v**2 * (alpha2 + alpha3 * v)) * v.rsqrt() / v**3

    def _merger_shape(self, v: Tensor) -> Tensor:
        epsilon1 = 1.4547 * self.chi - 1.8897
        epsilon2 = 1.6557 - 1.8153 * self.chi
        return (1 + v * (epsilon1 + epsilon2 * v)) / v**2

    def _kerr_frequency(self) -> Tensor:
        return 1 - 0.63 * (1 - self.chi) ** 0.3

    def _fit(self, factors: tuple[float, ...]) -> Tensor:
        eta, chi = self.eta, self.chi
        a, b, c, d, e, f = factors
        return eta * (a + chi * (b + c * chi) + eta * (d + e * chi + f * eta))


def _polynomial(factors: Mapping[int, Tensor], v: Tensor) -> Tensor:
    """Horner's rule. A matrix product would lose the phase under autocast or TF32."""
    degree = max(factors)
    value = factors[degree].expand_as(v).clone()
    for power in reversed(range(degree)):
        value *= v
        if power in factors:
            value += factors[power]
    return value
