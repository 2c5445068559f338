"""From recordings to a calibration."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.calibration.analysis import analyse
from hwnoise.calibration.data.bursts import bursts_of
from hwnoise.calibration.data.levels import Levels
from hwnoise.calibration.response.judging import judged
from hwnoise.calibration.results.alternatives import alternatives_of
from hwnoise.calibration.results.assembly import noise_model
from hwnoise.calibration.results.curves import evidence_of, timing_of
from hwnoise.calibration.results.diagnosis import diagnose
from hwnoise.calibration.results.estimates import Estimates
from hwnoise.calibration.results.findings import findings_of
from hwnoise.calibration.shapes.attaching import named_estimates, shape_findings, with_shapes
from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import TERMS
from hwnoise.core.products.measured import Products
from hwnoise.core.products.recording import MatrixRecording
from hwnoise.core.provenance import Conditions, Provenance
from hwnoise.core.recording import Recording
from hwnoise.core.threads import one_blas_thread
from hwnoise.core.version import VERSION


@one_blas_thread()
def calibrate(
    recording: Recording | Sequence[Recording] | Products | MatrixRecording,
    *,
    absent: str | Iterable[str] = (),
    feeds: Literal["in_order"] | Sequence[int] | None = None,
    response: Callable[..., ArrayLike] | None = None,
) -> Calibration:
    """Estimate a device's noise by maximum likelihood, with 95% intervals.

    Structure, drift and the response enter the model only if the data call for them. The recordings are never changed,
    and the same ones always give the same calibration.

    Parameters
    ----------
    recording
        A `Recording`; several of one device, which are fitted together; or `Products`.
    absent
        The terms that are known to be zero, such as "shot".
    feeds
        "in_order", or the drive of each channel. By default the wiring is found from the data.
    response
        A function such as `ring(drive, centre=0.5, width=0.1)`, which gives the signal above dark. Its parameters
        are fitted for each channel, from their defaults, and are given with intervals in `response_parameters`.

    Examples
    --------
    >>> import hwnoise as hn
    >>> with hn.Emulator(8, hn.NoiseModel(additive_uncorrelated=1e-4), rng=0) as device:
    ...     cal = hn.calibrate(hn.acquire(device))
    >>> round(cal.estimates['additive_uncorrelated'].value, 5)
    0.0001
    """
    if isinstance(recording, Products | MatrixRecording):
        from hwnoise.calibration.products.calibrating import calibrate_products

        if feeds is not None or response is not None:
            raise InputError("feeds and response describe a row of neurons, and cannot be given for matrix products")
        return calibrate_products(recording, absent=absent)
    recordings = _checked(recording)
    first = recordings[0]
    analysis = analyse(recordings, _absent_terms(absent), feeds, response)
    estimates = Estimates(analysis, first.units)
    levels = Levels(analysis.fit.cells, analysis.fit.cells.usable)
    checked = judged(analysis.screened.response, with_shapes(noise_model(estimates), estimates), recordings)
    noise, spreads = checked.noise, estimates.repeatability()
    return Calibration(
        noise=noise,
        alternatives=alternatives_of(noise, analysis),
        held_out=checked.held_out,
        response_parameters=checked.parameters,
        estimates=named_estimates(estimates),
        problems=(*checked.problems, *diagnose(estimates, levels, spreads, first.interval_s)),
        term_covariance=estimates.term_covariance() * analysis.resolved,
        findings=[
            *findings_of(noise, analysis.fit.cells, analysis.screened.response),
            *shape_findings(noise, first.interval_s),
        ],
        splits=estimates.splits(),
        timing=timing_of(analysis, first.interval_s),
        repeatability=spreads,
        evidence=evidence_of(analysis, levels),
        provenance=_provenance(recordings),
    )


def _absent_terms(absent: object) -> frozenset[str]:
    given = absent if isinstance(absent, Iterable) and not isinstance(absent, str) else [absent]
    names = frozenset(str(name).strip().lower().replace("-", "_") for name in given if name is not None)
    if unknown := sorted(names.difference(TERMS)):
        raise InputError(f"{unknown[0]!r} is not a noise term: the terms are {', '.join(TERMS)}")
    if names.issuperset(["additive_uncorrelated", "multiplicative_uncorrelated", "shot"]):
        raise InputError("at least one of the uncorrelated terms, or shot, must be fitted")
    return names


def _conditions(recording: Recording) -> Conditions:
    return Conditions(**{name: getattr(recording, name) for name in Conditions.model_fields})


def _checked(given: Recording | Sequence[Recording]) -> list[Recording]:
    recordings = list(given) if isinstance(given, list | tuple) else [given]
    if not recordings:
        raise InputError("there is no recording to calibrate: the list is empty")
    checked: list[Recording] = []
    for run, recording in enumerate(recordings):
        if not isinstance(recording, Recording):
            raise InputError(
                f"calibrate takes a Recording, not {type(recording).__name__}: use hn.Recording(readings, dark=...) "
                "for arrays, or hn.read_recording(path) for files"
            )
        if any(recording is earlier for earlier in checked):
            raise InputError(f"recording {run} is given twice, and its readings would count twice")
        checked.append(recording)
        if recording.repeats < 2:
            raise InputError("one repeat of each pattern shows no noise: take at least 2 repeats")
        differences = _conditions(checked[0]).mismatches(_conditions(recording))
        if recording.channels != checked[0].channels:
            differences.append(f"it has {recording.channels} channels, not {checked[0].channels}")
        if recording.simultaneous != checked[0].simultaneous:
            differences.append("only one of them has its channels read at the same instant")
        if differences:
            raise InputError(f"recording {run} cannot be calibrated together with the first: {'; '.join(differences)}")
    return checked


def _notes(recording: Recording) -> list[str]:
    unfinished = f"The run was interrupted with {recording.unfinished_patterns} patterns still to measure."
    return [*recording.notes, *[unfinished] * bool(recording.unfinished_patterns)]


def _provenance(recordings: Sequence[Recording]) -> Provenance:
    import numba
    import scipy
    import xxhash

    digest = xxhash.xxh3_128()
    for burst in bursts_of(recordings):
        for block in burst.stored_blocks():
            digest.update(np.ascontiguousarray(block).data)
    first = recordings[0]
    return Provenance(
        **dict(_conditions(first)),
        patterns=sum(recording.patterns for recording in recordings),
        repeats=min(recording.repeats for recording in recordings),
        dark_repeats=sum(len(recording.dark) for recording in recordings if recording.dark is not None),
        runs=len(recordings),
        interval_s=first.interval_s,
        simultaneous=first.simultaneous,
        started_utc=first.started_utc,
        snapshot=first.snapshot,
        channel_names=first.channel_names,
        notes=tuple(dict.fromkeys(note for recording in recordings for note in _notes(recording))),
        versions={"hwnoise": VERSION} | {module.__name__: module.__version__ for module in (np, scipy, numba)},
        data_hash=digest.hexdigest(),
    )
