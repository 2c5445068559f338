"""Regions of an image as channels, and drives with a few bits."""

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.drivers import find_regions

LABELS = np.array([[5, 5, 0], [2, 0, 5]])


def read_once(camera, repeats=1):
    with hn.Bench(hn.FunctionSource(len, limits=(0, 1), safe=0, settle_s=0), camera) as bench:
        return bench.measure([[0.5]], repeats)[0].tolist()


@pytest.mark.parametrize(
    ("frame", "settings", "expected"),
    [
        ([[200, 200, 255], [3, 255, 0]], {}, [3, 400]),
        ([[255, 1, 0], [3, 0, 1]], {}, [3, np.inf]),
        ([[99, 0, 0], [0, 0, 1]], {"range": (0, 100)}, [-np.inf, 100]),
        ([[100, 0, 0], [99, 0, 0]], {"range": (0, 100)}, [99, np.inf]),
    ],
)
def test_a_region_is_the_sum_of_its_pixels_and_saturates_with_any(frame, settings, expected):
    frame = np.array(frame, np.uint8)
    assert read_once(hn.FunctionDetector(lambda: frame, regions=LABELS, **settings)) == [expected]
    stack = hn.FunctionDetector(lambda count: np.stack([frame] * count), regions=LABELS, max_burst=2, **settings)
    assert read_once(stack, 3) == [expected] * 3


def test_a_transposed_frame_is_refused():
    with pytest.raises(hn.DeviceError, match=r"shape \(3, 2\)"):
        read_once(hn.FunctionDetector(lambda: np.ones((3, 2)), regions=LABELS))


@pytest.mark.parametrize("labels", [LABELS / 2, LABELS - 1, LABELS * 0, LABELS * np.nan, "all"])
def test_bad_labels_are_refused(labels):
    with pytest.raises(hn.InputError, match="regions"):
        hn.FunctionDetector(float, regions=labels)


def test_the_snapshot_tells_regions_apart_without_holding_the_image():
    described = [hn.FunctionDetector(float, regions=labels).describe() for labels in (LABELS, LABELS, LABELS[::-1])]
    assert described[0] == described[1] != described[2]
    assert len(described[0].settings["regions"]) < 80


def test_drives_with_a_few_bits_are_whole_grey_levels():
    shown = []
    modulator = hn.FunctionSource(shown.append, channels=256, bits=8, limits=(0, 255), safe=0, settle_s=0)
    with hn.Bench(modulator, hn.FunctionDetector(float)) as bench:
        bench.measure([np.clip((np.arange(256) - 0.4) / 255, 0, 1)])
        assert shown[-1].tolist() == list(range(256))
        assert bench.snapshot().drive_bits == 8


class Spots:
    """Shuffled spots with their own sin² curves, under a round beam that flickers, on an 8-bit camera."""

    def __init__(self, side, seed, peak):
        self.rng = rng = np.random.default_rng(seed)
        count, self.shape = side**2, (5 * side + 6, 5 * side + 6)
        self.centres = (np.stack(np.divmod(rng.permutation(count), side)) * 5 + 5).T
        self.periods, self.phases, self.grey = rng.uniform(0.5, 2.5, count), rng.random(count), np.zeros(count)
        self.peaks = peak * np.exp(-np.sum((self.centres / self.shape[0] - 0.5) ** 2, axis=1) * 4)
        self.rows, self.columns = (np.exp(-((np.arange(self.shape[0])[:, None] - x) ** 2) / 2) for x in self.centres.T)

    def grab(self):
        light = self.peaks * np.sin(np.pi * (self.periods * self.grey / 255 + self.phases)) ** 2
        image = (self.rows * light * self.rng.normal(1, 0.01)) @ self.columns.T
        return np.clip(self.rng.poisson(10 * image) / 10 + self.rng.normal(5, 1, self.shape), 0, 255).astype(np.uint8)

    def bench(self):
        settings = {"channels": len(self.grey), "bits": 8, "limits": (0, 255), "safe": 0, "settle_s": 0}
        modulator = hn.FunctionSource(lambda levels: np.copyto(self.grey, levels), **settings)
        return hn.Bench(modulator, hn.FunctionDetector(self.grab, grid=self.shape, range=(0, 255)))


@pytest.mark.parametrize(("side", "peak"), [(1, 200), (7, 200), (7, 600), (20, 200)])
def test_each_drive_is_given_its_own_spot(side, peak):
    spots = Spots(side, seed=side, peak=peak)
    with spots.bench() as bench:
        labels = find_regions(bench)
    assert labels[*spots.centres.T].tolist() == list(range(1, side**2 + 1))
    pixels = np.argwhere(labels)
    assert np.abs(pixels - spots.centres[labels[*pixels.T] - 1]).max() <= 2


def test_a_drive_without_a_spot_is_named():
    spots = Spots(3, seed=0, peak=200)
    spots.peaks[4] = 0
    with spots.bench() as bench, pytest.raises(hn.DeviceError, match=r"1 of the 9 drives.*drive 4"):
        find_regions(bench)
