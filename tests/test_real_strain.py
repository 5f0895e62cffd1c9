"""The real-strain example, on made-up records in GWOSC's format with a known merger."""

from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

from ensembling.errors import InputError
from examples.real_strain import scan as example
from trainables.simulation.noise import colouring
from trainables.simulation.segment import SAMPLE_RATE, STRAIN_UNIT
from trainables.simulation.signals import draw_sources, project

START, MERGER, SNR = 1_000_000_000, 11.3, 25


@pytest.fixture
def folder(tmp_path):
    """32 s of coloured noise with a loud mains hum, and a merger."""
    generator, samples = torch.Generator().manual_seed(0), 32 * SAMPLE_RATE
    white = torch.fft.rfft(torch.randn(3, samples, generator=generator))
    strain = torch.fft.irfft(white * colouring(samples, torch.device("cpu")))
    strain += torch.sin(2 * torch.pi * 60 * torch.arange(samples).double() / SAMPLE_RATE) / 2
    source = replace(
        draw_sources(1, generator),
        masses=torch.tensor([[36.0, 30.0]]),
        merger_time=torch.tensor([1.8]),
    )
    wave = project(source, torch.tensor([1.0]))[0]
    heard = torch.fft.irfft(torch.fft.rfft(wave) / colouring(wave.shape[1], wave.device))[:2].norm()
    first = round((MERGER - 1.8) * SAMPLE_RATE)
    strain[:, first : first + wave.shape[1]] += wave * SNR / heard
    for site, values in zip(("H-H1", "L-L1"), strain.double().numpy(), strict=False):
        with h5py.File(tmp_path / f"{site}_MADE_UP-{START}-32.hdf5", "w") as file:
            file["strain/Strain"] = values * STRAIN_UNIT
            file["strain/Strain"].attrs.update(Xstart=START, Xspacing=1 / SAMPLE_RATE)
    return tmp_path


class ExcessPower:
    """Stands in for a network: it scores the power where a positive row's merger would be."""

    def scores(self, file):
        near = np.abs(np.arange(example.WINDOW) / example.RATE - example.MERGER) < example.JITTER
        return special.expit(np.square(np.load(file)[..., near]).mean((1, 2)))[:, None]


def found(model, folder, monkeypatch):
    monkeypatch.setattr(example, "EVENTS", {"made up": START + MERGER, "absent": START - 100})
    records = example.read_records(folder)
    table = example.report(records, [example.scan(model, records[0].whitened(), folder)], folder)
    assert list(table.index) == ["made up"]
    assert (folder / "scan.png").stat().st_size > 10_000
    return table.loc["made up"]


def test_the_top_score_of_a_scan_falls_on_the_injection(folder, monkeypatch):
    row = found(ExcessPower(), folder, monkeypatch)
    assert row["top at (s)"] == pytest.approx(MERGER, abs=0.05)
    assert row["merger's rank"] == 1


@pytest.mark.slow
def test_a_network_trained_on_simulations_finds_the_injection(folder, monkeypatch):
    model = example.train(example.read_records(folder), folder / "out", sources=1000)
    row = found(model, folder, monkeypatch)
    assert abs(row["offset (s)"]) <= example.ON_TIME
    assert row["merger's score"] > row["best elsewhere"] + 3


def test_training_rows_are_like_a_whitened_record_and_merge_when_they_should(folder):
    (record,) = example.read_records(folder)
    example.write_training_set([record], folder, sources=200, uses=2)
    rows, labels = np.load(folder / "rows.npy"), pd.read_csv(folder / "labels.csv").label == 1
    assert labels.mean() == 0.5
    quiet = record.whitened()[:, 14 * example.RATE : -example.EDGE * example.RATE]
    assert np.median(rows[~labels].std((1, 2))) == pytest.approx(quiet.std(), rel=0.04)
    excess = np.square(rows[labels]).mean((0, 1)) - quiet.var()
    centre = np.average(np.arange(example.WINDOW) / example.RATE, weights=excess)
    assert example.MERGER - 0.08 < centre < example.MERGER  # The chirp comes before the merger.


def test_a_merger_ranks_below_each_higher_peak():
    times = np.arange(0, 10, example.STRIDE / example.RATE)
    heights = {2: 9, 5: 4, 7: 6, 9: 1}
    scores = sum(high * np.exp(-(((times - at) / 0.05) ** 2)) for at, high in heights.items())
    row = example.judge(pd.Series(scores, times), 5.02)
    assert list(row.values()) == pytest.approx([2, -3.02, 3, 4, 9])


def test_a_lone_record_and_an_empty_folder_are_refused(folder):
    for site, message in (("L", "has no L-L1_MADE_UP"), ("H", "has no file named like")):
        next(folder.glob(f"{site}-*")).unlink()
        with pytest.raises(InputError, match=message):
            example.read_records(folder)
