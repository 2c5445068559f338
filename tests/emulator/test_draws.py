import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hwnoise as hn
from hwnoise.core import threads
from hwnoise.emulator.sampling.kernels import philox

UNIT = hn.NoiseModel(additive_uncorrelated=0.5)
FOUR = hn.NoiseModel(
    additive_uncorrelated=1e-3,
    additive_correlated=2e-3,
    multiplicative_uncorrelated=3e-2,
    multiplicative_correlated=2e-2,
)
DRIFT = hn.Drift(
    wanders=[hn.Wander(fraction=0.5, memory_readings=9)], lines=[hn.Line(fraction=0.2, cycles_per_reading=0.07)]
)
EVERYTHING = FOUR.replace(
    shot=1e-2,
    structure=[
        hn.Mode(intensity=1e-3, loadings=[1, -1, 2, 0, 1], drift=DRIFT),
        hn.Groups(labels=[0, 1, -1, 0, 1], intensities=[1e-3, 2e-3]),
    ],
    drift={"additive_correlated": DRIFT, "shot": DRIFT},
    response="mach_zehnder",
    drive_noise=1e-4,
    crosstalk=0.1,
    settle_readings=2,
)


def draws(seed, channels=64, shots=20_000):
    return hn.Emulator(channels, UNIT, rng=seed).measure_dark(shots)


@pytest.mark.parametrize(
    ("word", "expected"),
    [(0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"), (2**32 - 1, "408f276d 41c83b0e a20bc7c6 6d5451fd")],
)
def test_philox_gives_the_published_answers(word, expected):
    word = np.uint32(word)
    assert " ".join(f"{each:08x}" for each in philox((word,) * 4, word, word)) == expected


def test_draws_are_normal():
    values = draws(0).ravel()
    assert stats.kstest(values, "norm").pvalue > 1e-3
    assert stats.normaltest(values).pvalue > 1e-3


def test_tails_are_right_to_five_sigma():
    device, zeros = hn.Emulator(4096, UNIT, rng=1), np.zeros((1, 4096), np.float32)
    edges, counts, total = np.array([3, 3.5, 4, 4.5, 5]), 0, 0
    for _ in range(50):
        values = device.measure(zeros, 1000).ravel()
        far = values[np.abs(values) > 3]
        counts += np.array([[(side * far > edge).sum() for edge in edges] for side in (1, -1)])
        total += values.size
    expected = total * stats.norm.sf(edges)
    assert np.abs((counts - expected) / np.sqrt(expected)).max() < 4


@pytest.mark.parametrize("power", [1, 2])
def test_shots_channels_and_seeds_are_independent(power):
    values, other = (stats.zscore(draws(seed) ** power, axis=None) for seed in (2, 3))
    limit = 4.5 / np.sqrt(values.size)
    assert max(abs(np.mean(values * np.roll(values, lag))) for lag in range(1, 300)) < limit
    assert max(abs(np.mean(values * np.roll(other, lag))) for lag in range(-3, 4)) < limit
    assert np.abs(np.corrcoef(values.T) - np.eye(64)).max() < 4.8 / np.sqrt(len(values))


@pytest.mark.parametrize("noise", [FOUR, EVERYTHING], ids=["four terms", "everything"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(pattern=st.integers(1, 3), repeat=st.integers(1, 36))
def test_splitting_calls_keeps_the_bits(noise, dtype, pattern, repeat):
    drive = np.random.default_rng(0).random((5, 5)).astype(dtype)
    whole, device = hn.Emulator(5, noise, rng=7).measure(drive, 37), hn.Emulator(5, noise, rng=7)
    parts = [device.measure(drive[:pattern], 37), *(device.measure(drive[[pattern]], n) for n in (repeat, 37 - repeat))]
    parts.append(device.measure(drive[pattern + 1 :], 37))
    np.testing.assert_array_equal(np.concatenate([part.ravel() for part in parts]), whole.ravel())


def large(seed):
    return hn.Emulator(301, FOUR, rng=seed).measure(np.full((3, 301), 0.5), 1001)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_the_thread_count_keeps_the_bits(monkeypatch, count):
    expected = large(0)
    monkeypatch.setattr(threads, "thread_count", lambda: count)
    np.testing.assert_array_equal(large(0), expected)


def test_python_threads_share_one_emulator_without_repeating_a_shot():
    device = hn.Emulator(301, FOUR, rng=0)
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda _: device.measure(np.full((1, 301), 0.5), 1001), range(3)))
    np.testing.assert_array_equal(np.sort(np.ravel(parts)), np.sort(large(0).ravel()))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_other_processes_give_the_same_bits(method):
    expected, drive = large(0), np.full((3, 301), 0.5)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        np.testing.assert_array_equal(
            pool.submit(hn.Emulator(301, FOUR, rng=0).measure, drive, 1001).result(60), expected
        )


@pytest.mark.parametrize(
    ("channels", "dtype", "last"),
    [
        (13, np.float32, [1.0216383934020996, 0.9488729238510132, 1.021484613418579]),
        (13, np.float64, [1.0216383719941295, 0.9488730382495012, 1.0214846282141044]),
        (300, np.float32, [0.9981406927108765, 0.9675664305686951, 1.0586681365966797]),
        (300, np.float64, [0.9981407644838199, 0.9675665174484532, 1.0586681730050906]),
    ],
)
def test_a_seed_gives_the_readings_that_the_first_release_gave(channels, dtype, last):
    noise = hn.NoiseModel(
        additive_uncorrelated=1e-4,
        additive_correlated=2e-5,
        multiplicative_uncorrelated=1e-3,
        multiplicative_correlated=3e-4,
        shot=1e-3,
    )
    drive = np.linspace(0, 1, 3 * channels).reshape(3, channels).astype(dtype)
    # A processor without fused multiply-add rounds the draws' last bit otherwise.
    assert hn.Emulator(channels, noise, rng=7).measure(drive, 400)[2, 399, -3:] == pytest.approx(last, abs=2e-7)
