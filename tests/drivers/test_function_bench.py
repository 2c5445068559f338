import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwnoise as hn
from hwnoise.calibration.measuring.plans import complete_plan
from hwnoise.testing import DeviceContract


class Knobs:
    def __init__(self, *start):
        self.history = [np.array(start, float)]

    def write(self, levels):
        self.history.append(levels)

    def read(self):
        return self.history[-1]

    def source(self, **settings):
        defaults = {"channels": len(self.read()), "limits": (0, 10), "safe": 0, "settle_s": 0, "step_s": 0}
        return hn.FunctionSource(self.write, read=self.read, **defaults | settings)


class TestFunctions(DeviceContract):
    @pytest.fixture(params=[False, True])
    def device(self, request):
        knobs = Knobs(0, 0)
        detector = hn.FunctionDetector(knobs.read, channels=2)
        with hn.Bench(knobs.source(dark=0), detector, one_at_a_time=request.param) as bench:
            yield bench


@given(
    st.floats(-1e3, 1e3),
    st.floats(1e-6, 1e3),
    st.floats(0.05, 2),
    st.lists(st.floats(0, 1), min_size=2, max_size=5),
)
def test_ramps_keep_to_the_limits_and_the_step(low, span, step, drives):
    knobs = Knobs(low + drives[0] * span)
    source = knobs.source(limits=(low, low + span), safe=low, max_step=step * span)
    with hn.Bench(source, hn.FunctionDetector(knobs.read)) as bench:
        readings = bench.measure(np.c_[drives])
    history = np.ravel(knobs.history)
    np.testing.assert_allclose(readings.ravel(), low + span * np.array(drives), atol=1e-9)
    assert low == history[-1] == history.min() <= history.max() <= low + span
    assert np.abs(np.diff(history)).max() <= step * span


def test_levels_can_differ_by_channel():
    knobs = Knobs(0, 0)
    source = knobs.source(limits=[(0, 2), (-4, 4)], safe=[2, -1], dark=[0, 3])
    with hn.Bench(source, hn.FunctionDetector(knobs.read, channels=2)) as bench:
        assert bench.measure([[0.5, 0.25]]).tolist() == [[[1, -2]]]
        assert bench.measure_dark().tolist() == [[0, 3]]
    assert knobs.read().tolist() == [2, -1]


def test_one_neuron_lit_at_a_time():
    knobs = Knobs(0, 0, 0)
    with hn.Bench(knobs.source(dark=0), hn.FunctionDetector(lambda: knobs.read().sum()), one_at_a_time=True) as bench:
        assert bench.measure([[0.1, 0.2, 0.4]]).tolist() == [[[1, 2, 4]]]
        assert not hn.acquire(bench, repeats=2).simultaneous


def test_a_switch_is_scanned():
    knobs, switch = Knobs(0, 0, 0), Knobs(0)
    detector = hn.FunctionDetector(lambda: knobs.read()[int(switch.read()[0]) - 1])
    with hn.Bench([knobs.source(), switch.source(limits=None, scan=[3, 1])], detector) as bench:
        assert (bench.drives, bench.channels, bench.simultaneous) == (3, 2, False)
        assert bench.measure([[0.1, 0.2, 0.4]]).tolist() == [[[4, 1]]]
    assert switch.read() == 0


def test_a_camera_that_reuses_its_buffer_and_bursts_with_gaps():
    frames, counter = np.zeros((4, 2, 3), np.uint8), iter(range(250, 260))

    def grab(count):
        frames[:count] = np.array([min(next(counter), 255) for _ in range(count)])[:, None, None]
        return frames[:count]

    camera = hn.FunctionDetector(grab, grid=(2, 3), max_burst=4, range=(-1, 255))
    with hn.Bench(Knobs(0).source(), camera) as bench:
        assert bench.measure([[1]], 6)[0, :, 5].tolist() == [250, 251, 252, 253, 254, np.inf]
        assert bench.snapshot().grid == (2, 3)
        assert np.all(np.diff(bench.reading_times_s()) > 0)


@pytest.mark.parametrize(
    ("read", "cause"),
    [(lambda: np.nan, "NaN"), (lambda: [1, 2], "shape"), (lambda: None, "real numbers"), (lambda: 1 / 0, "Zero")],
)
def test_a_bad_reading_is_an_error_and_ends_safe(read, cause):
    knobs = Knobs(0)
    with pytest.raises(hn.DeviceError, match=cause), hn.Bench(knobs.source(), hn.FunctionDetector(read)) as bench:
        bench.measure([[1]])
    assert np.ravel(knobs.history)[-3:].tolist() == [10, 0, 0]


def test_sources_are_made_safe_last_first_and_despite_a_failure():
    order = []

    def source(name):
        def write(levels):
            if name == "stuck" and ("stuck", 1) in order:
                raise OSError("unplugged")
            order.append((name, levels[0]))

        return hn.FunctionSource(write, name=name, limits=(0, 1), safe=0, settle_s=0)

    bench = hn.Bench([source("gate"), source("stuck"), source("drain")], hn.FunctionDetector(lambda: 0))
    with pytest.raises(hn.DeviceError, match=r"^stuck, channel 0 MAY BE LIVE.*unplugged"), bench:
        bench.measure([[1, 1, 1]])
    assert list(dict.fromkeys(order[6:])) == [("drain", 0), ("gate", 0)]


def test_a_level_that_does_not_read_back_stops_the_run():
    knobs = Knobs(0)
    source = hn.FunctionSource(knobs.write, read=lambda: np.minimum(knobs.read(), 4), limits=(0, 10), safe=0)
    with (
        hn.Bench(source, hn.FunctionDetector(knobs.read)) as bench,
        pytest.raises(hn.DeviceError, match="reads back 4, but was set to 5"),
    ):
        bench.measure([[0.5]])


def test_a_bench_must_be_open_and_can_be_opened_again():
    knobs = Knobs(0)
    bench = hn.Bench(knobs.source(), hn.FunctionDetector(knobs.read))
    for _ in range(2):
        with pytest.raises(hn.DeviceError, match="not open"):
            bench.measure([[1]])
        with bench:
            assert bench.measure([[1]]) == 10


def test_the_forecast_counts_readings_settling_and_ramps():
    source = Knobs(0).source(settle_s=2, max_step=1.01, step_s=0.5)
    bench = hn.Bench(source, hn.FunctionDetector(lambda: 0, reading_s=0.1))
    plan = complete_plan(bench, hn.Plan(patterns=[1.0], repeats=100))
    assert bench.duration_s(plan) == pytest.approx(10 + 2 * (2 + 10 * 0.5), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"safe": 11}, "safe.*outside the limits"),
        ({"dark": -1}, "dark.*outside the limits"),
        ({"hold": 12}, "hold.*outside the limits"),
        ({"safe": np.nan}, "NaN"),
        ({"safe": True}, "true or false"),
        ({"safe": [0, 0]}, "one for each"),
        ({"limits": (3, 0)}, "low < high"),
        ({"limits": None}, "limits is missing"),
        ({"max_step": 0}, "positive"),
    ],
)
def test_bad_levels_are_refused(settings, cause):
    with pytest.raises(hn.InputError, match=cause):
        Knobs(0).source(**settings)


def test_a_ramp_needs_a_level_to_start_from():
    with pytest.raises(hn.InputError, match="max_step needs read"):
        hn.FunctionSource(print, limits=(0, 1), safe=0, max_step=0.1)
