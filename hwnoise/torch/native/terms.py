"""What each kind of term adds to signals (row, reading, tile, channel). Tests hold it to the general sampler."""

import math
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array

from hwnoise.core.noise.detector import BalancedShot, Carried, Photons
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.events import SpikeTerm, TelegraphTerm
from hwnoise.core.noise.miss import PatternError, SettingError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.terms import FIVE_TERMS, DriveNoise, Mixed, OwnNoise, Structured, Term, UnevenGain, UnevenOffset
from hwnoise.emulator.sampling.streams import Schedule
from hwnoise.torch.native.constants import Constants, looked_up

_KINDS = (*FIVE_TERMS, UnevenOffset, UnevenGain, Structured, DriveNoise, SettingError, PatternError, SpikeTerm)
_POOL = 1 << 16


class NativeTerms:
    def __init__(self, noise: NoiseModel, schedule: Schedule, channels: int) -> None:
        self._noise, self._schedule, self._channels, self._constant = noise, schedule, channels, Constants()

    def supports(self, term: Term) -> bool:
        drifts = self._schedule.shows_drift(term)
        if type(term) in (Carried, BalancedShot, Photons):
            return self.supports(term.plain) and not (drifts and isinstance(term, Photons))  # type: ignore[attr-defined]
        if type(term) is TelegraphTerm:
            return not drifts or (term.drift is not None and [one.fraction for one in term.drift.wanders] == [1])
        return type(term) in _KINDS

    def change(self, term: Any, signal: torch.Tensor, generator: torch.Generator | None) -> torch.Tensor:
        if isinstance(term, Photons):
            return self._photons(term, signal, generator)
        if isinstance(term, Carried):
            return self.change(term.plain, self._carrier(term, signal), generator)
        if isinstance(term, SpikeTerm | TelegraphTerm):
            reach = self._by_channel((term, "reach"), signal, 1.0 if term.part.reach is None else term.part.reach)
            return self._events(term, signal, generator) * reach * (signal if term.power else 1.0)
        draws = self._normals(term, signal, term.sources(self._channels), generator)
        if isinstance(term, OwnNoise):
            return self._deviation(term, signal) * draws
        if isinstance(term, Mixed):
            return self._mixed(term, draws) * (signal if term.power else 1.0)
        if isinstance(term, SettingError):
            return self._missed(term, signal, draws)
        feeds = slice(None) if term.feeds is None else self._constant(term, signal, lambda: term.feeds)
        return math.sqrt(2 * term.intensity) * draws[..., feeds]

    def _by_channel(self, key: Any, like: torch.Tensor, values: Any) -> torch.Tensor:
        return self._constant(key, like, lambda: np.atleast_1d(values).astype(float)[: self._channels])

    def _deviation(self, term: Any, signal: torch.Tensor) -> torch.Tensor:
        if isinstance(term, Carried):
            return self._deviation(term.plain, self._carrier(term, signal))
        size = self._constant(term, signal, lambda: np.sqrt(term.level(self._channels)))
        if term.power == 1:
            return size * signal.abs().clamp(min=torch.finfo(signal.dtype).tiny).sqrt()  # the root has no slope at 0
        return size * signal if term.power else size

    def _carrier(self, term: Carried, signal: torch.Tensor) -> torch.Tensor:
        balanced, bend = self._noise.balanced, self._noise.compression
        if isinstance(term, BalancedShot) and balanced:
            return torch.maximum(balanced.light + balanced.slope * signal, signal.abs())
        assert bend is not None
        headroom = 1 - (signal.abs() / bend.limit).clamp(1e-12, 1) ** bend.sharpness
        return signal * (headroom ** (2 + 1 / bend.sharpness) if term.plain.power == 1 else headroom)

    def _mixed(self, term: Mixed, draws: torch.Tensor) -> torch.Tensor:
        if draws.shape[-1] <= self._channels // 4 + 8:
            return draws @ self._constant(term, draws, lambda: coo_array(term.mixing(self._channels)).toarray().T)
        channel, source = self._constant((term, "at"), draws, lambda: coo_array(term.mixing(self._channels)).coords)
        weights = self._constant(term, draws, lambda: coo_array(term.mixing(self._channels)).data)
        return draws.new_zeros(*draws.shape[:-1], self._channels).index_add_(-1, channel, draws[..., source] * weights)

    def _missed(self, term: SettingError, signal: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        miss, count, signal = term.miss, self._channels, signal[:, :1].detach()
        if isinstance(term, PatternError):  # a pattern's bits pick its draws, so that it always misses alike
            random = np.random.default_rng(0)
            odd = self._constant("odd", signal, lambda: random.integers(1 << 22, size=count) | 1)
            pool = self._constant("pool", signal, lambda: random.standard_normal(_POOL))
            key = (signal.float().contiguous().view(torch.int32) * odd % (2**31 - 1)).sum(-1, keepdim=True)
            draws = pool[(key + (key >> 16 | 1) * torch.arange(draws.shape[-1], device=signal.device)) % _POOL]
        low, high = self._constant((term, "ends"), signal, lambda: miss.ends[:, :count])
        shape = looked_up(self._constant((term, "shape"), signal, lambda: miss.shape), (signal - low) / (high - low))
        if (loadings := miss.loadings) is not None:
            shared = self._constant((term, "shared"), signal, lambda: loadings[:count].T)
            draws = draws[..., :count] * (1 - shared.square().sum(0)).relu().sqrt() + draws[..., count:] @ shared
        return self._by_channel(term, signal, miss.sd) * shape * draws

    def _events(self, term: Any, signal: torch.Tensor, generator: torch.Generator | None) -> torch.Tensor:
        part, sources = term.part, term.sources(self._channels)
        if isinstance(term, SpikeTerm):
            # Within the chance of a spike the draw is uniform again, and picks its size.
            chance = torch.special.ndtr(self._normals(term, signal, sources, generator))
            chance = chance / self._by_channel((term, "rate"), signal, np.maximum(part.rate, 1e-30))
            sizes = self._constant(term, signal, lambda: np.append(part.sizes, 0.0))
            return sizes[(chance.clamp(max=1) * (len(sizes) - 1)).long()]
        if not self._schedule.shows_drift(term):
            luck = signal.new_empty(*signal.shape[:3], sources).uniform_(generator=generator)
        else:
            luck, jumps = signal.new_empty(2, len(signal), self._length, sources).uniform_(generator=generator)
            times = torch.arange(self._length, device=signal.device)[:, None]
            last = (times * (jumps > math.exp(-1 / term.drift.wanders[0].memory_readings))).cummax(1).values
            luck = self._by_tile(luck.gather(1, last))
        return ((luck < part.high_share).to(signal.dtype) - part.high_share) * part.size  # type: ignore[no-any-return]

    def _photons(self, term: Photons, signal: torch.Tensor, generator: torch.Generator | None) -> torch.Tensor:
        deviation, excess = self._deviation(term.plain, signal).expand_as(signal), term.counting.excess
        sizes = self._constant(term, signal, lambda: term.counting.sign * term.shot.level(self._channels) / excess)
        with torch.no_grad():
            mean = term.share / excess * (deviation / torch.where(sizes != 0, sizes, 1.0)).square()
            counts = torch.poisson(mean, generator)
            if excess > 1:
                gains = torch._standard_gamma((counts / (excess - 1)).clamp(min=1e-6), generator)
                counts = gains * (excess - 1) * (counts > 0)
            unit = torch.where(deviation > 0, sizes * (counts - mean) / deviation, 0.0)
        rest = math.sqrt(1 - term.share) * torch.empty_like(unit).normal_(generator=generator)
        return deviation * (unit + rest)

    # Draws, which drift over the tiles and the averaged readings of one row.

    @property
    def _length(self) -> int:
        return self._schedule.tiles * (self._schedule.lead_in + self._schedule.readings)

    def _by_tile(self, series: torch.Tensor) -> torch.Tensor:
        """From (row, time, source) to (row, reading, tile, source)."""
        by_tile = torch.unflatten(series, 1, (self._schedule.tiles, -1))
        return by_tile[:, :, self._schedule.lead_in :].transpose(1, 2)

    def _normals(self, term: Term, like: torch.Tensor, sources: int, generator: torch.Generator | None) -> torch.Tensor:
        def white(*shape: int) -> torch.Tensor:
            return like.new_empty(len(like), *shape, sources).normal_(generator=generator)

        if term.drift is None or not self._schedule.shows_drift(term):
            return white(1 if term.held else self._schedule.readings, self._schedule.tiles)
        drift, length = term.drift, self._length

        def amplitudes() -> Any:
            # Circulant embedding: a series of twice the length, filtered to the spectrum of the correlation.
            correlation = Drift(wanders=drift.wanders).correlation(np.arange(length + 1))
            correlation[0] = 1 - sum(line.fraction for line in drift.lines)
            return np.sqrt(np.maximum(np.fft.hfft(correlation)[: length + 1], 0.0))[:, None]

        spectrum = torch.fft.rfft(white(2 * length), dim=1) * self._constant((term, "drift"), like, amplitudes)
        series = torch.fft.irfft(spectrum, dim=1)[:, :length]
        for line in drift.lines:
            turns = self._constant(id(line), like, lambda: np.arange(length) * line.cycles_per_reading % 1)  # noqa: B023
            phases = like.new_empty(len(like), 1, sources).uniform_(generator=generator)
            series = series + math.sqrt(2 * line.fraction) * torch.sin(2 * math.pi * (turns[:, None] + phases))
        return self._by_tile(series)
