"""The probes between the patterns, screened by what the patterns showed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Cells, Moments, cells_of, moments_of
from hwnoise.calibration.screening.patches import without_gaps
from hwnoise.calibration.screening.settling import Settling, settled
from hwnoise.calibration.screening.spikes import Hits, find_spikes, without_spikes
from hwnoise.calibration.screening.survey import Survey
from hwnoise.core.arrays import FloatArray


def screened_probes(
    probes: Sequence[Repeats], look: Survey, settling: Settling | None, dark: FloatArray
) -> tuple[Cells, list[Hits]]:
    """Their cells without unsettled readings, gaps and spikes, and those spikes. `dark` is that of the patterns."""
    probes = [settled(probe, settling.unsettled) for probe in probes] if settling else probes
    probes, moments, _ = without_gaps(probes, moments_of(probes), None)
    levels = look.dark_levels.of(probes) if look.cells.is_dark.any() else dark[:1]

    def cells_in(bursts: Sequence[Repeats], moments: Moments) -> Cells:
        cells = cells_of(bursts, moments, levels)
        left_out = look.rails.touched(moments) | ~(look.cells.live | look.unresolved.any(axis=0))
        return replace(cells, signal=np.where(moments.finite, moments.mean - levels, 0.0)).without(left_out)

    cells = cells_in(probes, moments)
    if not cells.usable.any() or not (hits := find_spikes(cells, moments, look.step)):
        return cells, []
    probes = without_spikes(probes, hits)
    return cells_in(probes, moments_of(probes)), hits
