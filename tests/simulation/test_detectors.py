import lal
import numpy as np
import pytest
import torch

from trainables.simulation.detectors import respond
from trainables.simulation.signals import draw_sources


@pytest.mark.parametrize(("row", "name"), list(enumerate(["H1", "L1", "V1"])))
def test_antenna_patterns_and_delays_agree_with_lal(row, name):
    sources = draw_sources(500, torch.Generator().manual_seed(0))
    angles = sources.longitude, sources.latitude, sources.polarisation
    detector, moment = lal.cached_detector_by_prefix[name], lal.LIGOTimeGPS(1_126_259_462)
    sidereal = lal.GreenwichMeanSiderealTime(moment)
    patterns, delays = [], []
    for longitude, latitude, polarisation in torch.stack(angles, 1).tolist():
        sky = longitude + sidereal, latitude
        patterns.append(lal.ComputeDetAMResponse(detector.response, *sky, polarisation, sidereal))
        delays.append(lal.TimeDelayFromEarthCenter(detector.location, *sky, moment))

    response = respond(*angles)

    ours = torch.stack([response.plus[:, row], response.cross[:, row]], 1).numpy()
    pattern_error = np.abs(ours - patterns).max()
    delay_error = np.abs(response.delay[:, row].numpy() - delays).max()
    print(f"{name}: patterns within {pattern_error:.1e}, delays within {delay_error:.1e} s")
    assert pattern_error < 1e-3
    assert delay_error < 1e-7
