"""How strongly, and when, each detector feels a wave from a given direction.

Directions are fixed to the Earth: a source is placed by the longitude and latitude at which it
stands overhead. With an isotropic sky, the time of day then plays no part.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

_SPEED_OF_LIGHT = 299_792_458.0


class _Site(NamedTuple):
    position: tuple[float, float, float]  # Metres from the Earth's centre.
    longitude: float
    latitude: float
    arm_azimuths: tuple[float, float]  # Radians east of north. Arms are level to 0.04 degrees.


_SITES = (
    _Site((-2161414.9, -3834695.2, 4600350.2), -2.0840568, 0.8107953, (5.6548772, 4.0840807)),
    _Site((-74276.0, -5496283.7, 3224257.0), -1.5843094, 0.5334231, (4.4031777, 2.8323815)),
    _Site((4546374.1, 842989.7, 4378577.0), 0.1833381, 0.7615118, (0.3391629, 5.0515518)),
)


@dataclass(frozen=True)
class Response:
    """Each is (sources, 3), for Hanford, Livingston and Virgo."""

    plus: Tensor
    cross: Tensor
    delay: Tensor  # Seconds after the wave passes the Earth's centre.


def respond(longitude: Tensor, latitude: Tensor, polarisation: Tensor) -> Response:
    """Antenna patterns and arrival delays, for angles in radians of shape (sources,)."""
    arms, light_seconds = _geometry(longitude.device)
    east, north, up = _compass(longitude, latitude)
    cos, sin = polarisation.cos()[:, None], polarisation.sin()[:, None]
    # The wave's two axes along each arm: (sources, detectors, arms).
    x = ((sin * north - cos * east)[:, None, None] * arms).sum(-1)
    y = ((cos * north + sin * east)[:, None, None] * arms).sum(-1)
    plus, cross = (x**2 - y**2) / 2, x * y
    return Response(
        plus=plus[..., 0] - plus[..., 1],
        cross=cross[..., 0] - cross[..., 1],
        delay=-(up[:, None] * light_seconds).sum(-1),
    )


def _compass(longitude: Tensor, latitude: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unit vectors to the east, to the north and upwards, each (places, 3)."""
    cos, sin = longitude.cos(), longitude.sin()
    east = torch.stack([-sin, cos, torch.zeros_like(cos)], -1)
    up = torch.stack([latitude.cos() * cos, latitude.cos() * sin, latitude.sin()], -1)
    return east, torch.linalg.cross(up, east), up


@functools.cache
def _geometry(device: torch.device) -> tuple[Tensor, Tensor]:
    """Arm directions (detectors, arms, 3) and positions in light seconds (detectors, 3)."""
    position, longitude, latitude, azimuths = (
        torch.tensor(column, device=device) for column in zip(*_SITES, strict=True)
    )
    east, north, _ = _compass(longitude, latitude)
    arms = azimuths.sin()[..., None] * east[:, None] + azimuths.cos()[..., None] * north[:, None]
    return arms, position / _SPEED_OF_LIGHT
