"""Lets further terms in, one kind at a time, for as long as the data call for them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.likelihood import Fit, evaluate, maximize, refined, scoring_step
from hwnoise.calibration.fit.model import Carrier, Model, SharedColumn
from hwnoise.calibration.response.curves import Response
from hwnoise.calibration.structure.cliques import find_cliques
from hwnoise.calibration.structure.common import with_common_source
from hwnoise.calibration.structure.groups import as_groups
from hwnoise.calibration.structure.modes import (
    CARRIERS,
    Candidate,
    LoadingStep,
    carriers_of_modes,
    faint_columns,
    find_modes,
)
from hwnoise.calibration.structure.neighbours import Offsets
from hwnoise.calibration.structure.profiles import uneven_term, with_updated_profiles
from hwnoise.calibration.timing.bends import BEND_INFLATION

_MOST_COLUMNS, _MOST_LOADINGS = 136, 1 << 22
_MOST_ROUNDS, _MOST_STEPS = 8, 25
_FEW_CHANNELS, _MOST_PLAIN_MODES = 32, 6
_MOST_SHARED_DRIVES, _MOST_DRIVE_LOADINGS = 32, 1 << 15


def most_columns(channels: int) -> int:
    """How many shared sources a fit has room for."""
    return min(_MOST_COLUMNS, _MOST_LOADINGS // channels + 2)


def _drive_cost(terms: int) -> float:
    """The log-likelihood that so many terms of drive noise gain by chance once in about 10,000 times."""
    return 7 + 1.5 * terms


def with_drive_noise(fit: Fit, response: Response | None, simultaneous: bool) -> Fit:
    """The fit with noise that scales with the response's slope, if the data show it."""
    if response is None:
        return fit
    model, feeds = fit.model, response.path.drive_of_channel(fit.cells.channels)
    drives = np.unique(feeds)
    most = min(_MOST_SHARED_DRIVES, max(8, _MOST_DRIVE_LOADINGS // feeds.size))
    if simultaneous and drives.size < min(feeds.size, most + 1):
        model = model.with_columns(
            [SharedColumn("group", "drive", 1.0 * (feeds == drive)) for drive in drives], [0.0] * drives.size
        )
    else:
        model = model.with_private("drive")
    # The likelihood decides, not the term's own error: on a sin² curve it is confounded with shot and gain noise.
    needed = _drive_cost(len(model.variances) - len(fit.model.variances))
    if fit.cells.lit_jitter:
        needed *= 20  # the slope is known where faint signals are not, and fits better for that alone
    trial = evaluate(fit.cells, model)
    if trial.peak < fit.peak + needed:
        return fit
    trial = refined(trial)
    if trial.peak <= fit.peak + needed:
        return fit
    if fit.cells.crosstalk is not None and (index := model.private_index("drive")) is not None:
        trial = maximize(fit.cells, replace(trial.model, leaking_drives=trial.model.variance_at(index)))
    return trial


class Search:
    """`inflation` is the factor by which drift of the private noise widens the variance of a covariance.

    Under such drift the readings' `bends` are a second witness: a source that is clear in them stays.
    """

    def __init__(
        self, grid: tuple[int, int], simultaneous: bool, inflation: float = 1.0, bends: Cells | None = None
    ) -> None:
        self._grid, self.simultaneous, self._inflation, self._bends = grid, simultaneous, inflation, bends

    def under(self, inflation: float, bends: Cells | None = None) -> "Search":
        return Search(self._grid, self.simultaneous, inflation, bends)

    def fit_to_bends(self, model: Model) -> Fit | None:
        if self._bends is None:
            return None
        search, start = self.under(BEND_INFLATION), maximize(self._bends, replace(model, stationary={}), rough=True)
        return search.with_profiles(search._polished(self._bends, start.model))

    def with_sources_of_bends(self, fit: Fit) -> Fit:
        """The fit with the sources and the channels' own intensities that the bends show, if any."""
        if not (of_bends := self.fit_to_bends(fit.model)):
            return fit
        model = self.under(BEND_INFLATION)._with_sources(of_bends).model
        if model.columns == fit.model.columns and model.profiles.keys() == fit.model.profiles.keys():
            return fit
        start = maximize(fit.cells, replace(model, stationary=fit.model.stationary), rough=True)
        return self._pruned(self._polished(fit.cells, start.model))

    def plainer(self, fit: Fit, agrees: Callable[[Fit], bool]) -> Fit:
        """The first of ever plainer models that `agrees` with the data, or else the last.

        First the channels get their own intensities. Then all structure gives way to the leading modes.
        """
        search = self.under(1.0)
        if agrees(trial := search.with_profiles(fit)) or not self.simultaneous:
            return trial
        model = fit.model
        learnt = [index for index, column in enumerate(model.columns, len(model.private)) if column.is_learnt]
        trial = search.with_profiles(maximize(fit.cells, replace(model.without(learnt), stationary={})))
        for _ in range(min(_MOST_PLAIN_MODES, int(fit.cells.live.sum()) // 2)):
            if agrees(trial) or not (modes := find_modes(trial, 1.0, 1)):
                break
            trial = search.with_profiles(self._polished(fit.cells, _with_modes(trial.model, modes)))
        return search._with_common_sources(trial)

    def run(self, fit: Fit) -> Fit:
        """The same `fit` object if nothing is found."""
        fit = self._with_sources(fit)
        return self._with_common_sources(self._untangled(fit)) if self._can_share(fit) else fit

    def _untangled(self, fit: Fit) -> Fit:
        """At one level, a gain on top of an offset can be split between both carriers, which are then not independent
        as the model has them. The modes' carrier can hold the whole source."""
        model, allowed = fit.model, carriers_of_modes(fit)
        index = model.common_index(CARRIERS[int(np.argmin(allowed))])
        if allowed.all() or not _mode_count(model) or index is None or not model.variances[index]:
            return fit
        common = model.columns[index - len(model.private)]
        trial = self._polished(fit.cells, self.without(fit, [index]).model.with_columns([common], [0.0]))
        return trial if trial.log_likelihood > fit.log_likelihood else fit

    def _can_share(self, fit: Fit) -> bool:
        return self.simultaneous and fit.cells.live.sum() > 2

    def _with_sources(self, fit: Fit) -> Fit:
        fit = self.with_profiles(fit)
        channels, start = int(fit.cells.live.sum()), fit.model
        if not self._can_share(fit):
            return fit
        for _ in range(_MOST_ROUNDS):
            grown = self._grown(fit, channels)
            if grown is None:
                break
            signature, worthwhile = _signature(fit.model), fit.log_likelihood + channels
            fit = self._pruned(self._polished(fit.cells, grown))
            fit = self.with_profiles(self._with_groups(fit))
            if _signature(fit.model) == signature and fit.log_likelihood < worthwhile:
                break
        if fit.model.profiles and len(fit.model.columns) > len(start.columns):
            # Sources that were still missing made the channels look unequal.
            fit = self.with_profiles(self._polished(fit.cells, replace(fit.model, profiles={})))
        return fit

    def _with_common_sources(self, fit: Fit) -> Fit:
        model = fit.model
        for carrier in CARRIERS:
            model = with_common_source(fit, model, carrier, self._inflation)
        if model is not fit.model:
            fit = self._pruned(self._polished(fit.cells, model))
        for carrier in CARRIERS:
            fit = self._with_uneven_common(fit, carrier)
        return fit

    def _with_uneven_common(self, fit: Fit, carrier: Carrier) -> Fit:
        """Among few channels, their own intensities can hide that the correlated term reaches them unequally, and it
        then comes out too low. Channels that differ in one are likely to differ in the other, so a hint is enough."""
        model, channels = fit.model, int(fit.cells.live.sum())
        index = model.common_index(carrier)
        if index is None or carrier not in model.profiles or model.subtracts or channels > _FEW_CHANNELS:
            return fit
        common, variance = model.columns[index - len(model.private)], model.variances[index]
        if common.loadings is not None or _mode_count(model) or variance < 4 * fit.errors[index]:
            return fit
        # One group of the stronger channels can stand in for the loadings too. Then it is enough to fit as well.
        alike = [i for i, each in enumerate(model.carriers) if each == carrier and i >= len(model.private)]
        if len(alike) > 2:
            return fit
        needed = channels - 1 + 2 * np.sqrt(2 * (channels - 1)) if len(alike) == 1 else 0.0  # two deviations of χ²
        freed = SharedColumn("mode", carrier, np.ones(fit.cells.channels))
        trial = self._polished(fit.cells, model.without(alike).with_columns([freed], [variance]), precision=0.05)
        if 2 * (trial.peak - fit.peak) < needed * self._inflation:
            return fit
        model = with_common_source(trial, trial.model.with_columns([common], [0.0]), carrier, self._inflation)
        return fit if _mode_count(model) else self._polished(fit.cells, model)

    def without_idle_drives(self, fit: Fit) -> Fit:
        """Drive noise enters before any structure, and can stand in for it: unequal gains scale all of a channel's
        noise as they scale its slope. So it must earn its place again."""
        model = fit.model
        drives = [index for index, carrier in enumerate(model.carriers) if carrier == "drive"]
        if not drives or model.subtracts:  # likelihoods of data from which different parts are taken do not compare
            return fit
        plain = self.with_profiles(self._polished(fit.cells, model.without(drives)))
        # Each free intensity is expected to gain 1/2 by chance.
        spent = (len(plain.model.profiles) - len(model.profiles)) * fit.cells.live.sum()
        return plain if plain.peak - spent + _drive_cost(len(drives)) * self._inflation > fit.peak else fit

    def _grown(self, fit: Fit, channels: int) -> Model | None:
        model = fit.model
        offsets = Offsets(fit, self._grid, self._inflation)
        carrier, chi_square = offsets.evidence() or (None, 0.0)
        # A slow source that is too weak to count as a mode would pass for neighbours.
        if (
            carrier
            and (of_bends := self.fit_to_bends(model))
            and not Offsets(of_bends, self._grid, BEND_INFLATION).evidence()
        ):
            carrier, chi_square = None, 0.0
        room = min(most_columns(channels), channels // 2 + 2) - len(model.columns)
        modes = find_modes(fit, self._inflation * self._blur(fit), room) if room > 0 else []
        cliques = find_cliques(fit, self._inflation)[:room] if room > 0 else []
        if grouped := self._with_groups_if_better(fit, cliques, chi_square):
            return grouped
        if carrier and modes and (grouped := self._with_groups_if_better(fit, _groups_in(fit, modes), chi_square)):
            return grouped
        # A mode spends a parameter on each channel, so it must explain more than the neighbours do.
        modes = [
            mode for mode in modes if carrier is None or mode.isolated or mode.sigmas**2 - 2 * channels > chi_square
        ]
        if modes:
            return _with_modes(model, modes)
        return None if carrier is None else offsets.updated(model, carrier)

    def _with_groups_if_better(
        self, fit: Fit, groups: list[SharedColumn], neighbours_chi_square: float
    ) -> Model | None:
        """Groups of adjacent channels look like neighbours on average. The score test tells which they are."""
        if not groups:
            return None
        trial = evaluate(fit.cells, fit.model.with_columns(groups, [0.0] * len(groups)))
        if trial.score @ trial.covariance @ trial.score / self._inflation - 10 * len(groups) < neighbours_chi_square:
            return None
        return replace(trial.model, variances=scoring_step(trial))

    def _blur(self, fit: Fit) -> float:
        """How much more than white noise the neighbours' noise can put into one direction, squared."""
        cells, peak = fit.cells, 1.0
        for carrier, part in fit.model.stationary.items():
            total = np.abs(part.near).sum() + part.along_rows * part.grid[1] + part.along_columns * part.grid[0]
            peak += total * float(
                np.max((fit.precision * (cells.signal**2 if carrier != "additive" else 1.0)).mean(axis=1))
            )
        return peak**2

    def with_profiles(self, fit: Fit) -> Fit:
        while carrier := uneven_term(fit, self._inflation * (1.5 if fit.model.stationary else 1.0)):
            profiles = {**fit.model.profiles, carrier: np.ones(fit.cells.channels)}
            model = replace(fit.model, profiles=profiles)
            fit = self._polished(fit.cells, model, None if _mode_count(model) else replace(fit, model=model))
        return fit

    def _with_groups(self, fit: Fit) -> Fit:
        live = fit.cells.live
        for carrier in CARRIERS:
            if model := as_groups(fit.model, carrier, live):
                trial = self._pruned(self._polished(fit.cells, model))
                # Akaike's criterion: each free loading is expected to gain 1/2 by chance.
                saved = (_mode_count(fit.model) - _mode_count(trial.model)) * live.sum()
                if saved > 0 and trial.log_likelihood > fit.log_likelihood - saved * self._inflation * self._blur(fit):
                    fit = trial
        return fit

    def without(self, fit: Fit, terms: list[int]) -> Fit:
        return self._polished(fit.cells, fit.model.without(terms))

    def _pruned(self, fit: Fit) -> Fit:
        while faint := faint_columns(fit, self._inflation * self._blur(fit)):
            if of_bends := self.fit_to_bends(fit.model):
                faint = sorted({*faint} & {*faint_columns(of_bends, BEND_INFLATION * self._blur(fit))})
            if not faint:
                break
            fit = self.without(fit, faint)
        return fit

    def _polished(self, cells: Cells, model: Model, known: Fit | None = None, *, precision: float = 0.5) -> Fit:
        """Steps variances, loadings, profiles and neighbours together, with one pass over the readings a step.

        A model without modes can spare its first pass, if its fit is `known`. `precision` is in log-likelihood.
        """
        previous = -np.inf
        for _ in range(_MOST_STEPS):
            loadings = LoadingStep(model, cells.channels)
            fit, known = known or evaluate(cells, model, loadings.visit), None
            parameters = cells.channels * (len(model.profiles) + _mode_count(model))
            if abs(fit.log_likelihood - previous) < precision * (1 + parameters / 25):
                break
            previous = fit.log_likelihood
            model = loadings.applied(with_updated_profiles(fit, replace(model, variances=scoring_step(fit))))
            if model.stationary:
                model = Offsets(fit, self._grid, self._inflation).updated(model)
        return fit


def _groups_in(fit: Fit, modes: list[Candidate]) -> list[SharedColumn]:
    known = set(fit.model.columns)
    split = as_groups(_with_modes(fit.model, modes), modes[0].column.carrier, fit.cells.live)
    return [column for column in (split.columns if split else ()) if column.kind == "group" and column not in known]


def _with_modes(model: Model, modes: list[Candidate]) -> Model:
    return model.with_columns([mode.column for mode in modes], [mode.variance for mode in modes])


def _mode_count(model: Model) -> int:
    return sum(column.kind == "mode" for column in model.columns)


def _signature(model: Model) -> object:
    return sorted((column.kind, column.carrier) for column in model.columns), set(model.stationary)
