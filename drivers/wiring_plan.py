"""Which levels a pattern stands for, and which readings belong to it. Nothing here does I/O."""

from collections.abc import Iterator, Sequence

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.plan import Plan
from hwnoise.drivers.output import Output
from hwnoise.drivers.parts import Detector, Source

Targets = dict[Output, FloatArray]
_EXCHANGE_S = 0.005


class WiringPlan:
    def __init__(
        self,
        sources: Sequence[Source],
        detectors: Sequence[Detector],
        one_at_a_time: bool,
        weights: Sequence[Source] = (),
    ) -> None:
        self.cells = [Output(source) for source in weights]
        # The weights come first, so that they are set before the light comes on and kept until it is off.
        self.outputs = [*self.cells, *map(Output, sources)]
        self.one_at_a_time, self._detectors = one_at_a_time, detectors
        self._driven = [output for output in self.outputs[len(weights) :] if output.source.is_driven]
        self._switches = [output for output in self.outputs if output.source.scan is not None]
        if not self._driven:
            raise InputError("a bench needs a source to drive: one with limits, and without hold or scan")
        if len(self._switches) + one_at_a_time > 1:
            raise InputError("a bench can have one source with scan, or one_at_a_time, but no more")
        if one_at_a_time and any(output.source.dark is None for output in self._driven):
            raise InputError("one_at_a_time needs a dark level on every driven source")
        self.drives = sum(output.source.width for output in self._driven)
        self._positions = self._switches[0].source.scan if self._switches else None
        turns = self.drives if one_at_a_time else 1 if self._positions is None else len(self._positions)
        self.channels = turns * sum(detector.width for detector in detectors)
        self.simultaneous = turns == 1 and len(detectors) == 1 and detectors[0].reads_at_once
        self.has_dark = any(source.dark is not None for source in sources)

    def turns(self, pattern: FloatArray | None) -> Iterator[Targets]:
        """The levels at which the detectors are read for one pattern, or for the dark. Held sources come first."""
        dark = {o: o.source.per_channel(o.source.dark) for o in self.outputs if o.source.dark is not None}
        targets = {output: output.rest for output in self.outputs if output.source.hold is not None}
        if pattern is None:
            targets |= dark
        else:
            targets |= _levels(self._driven, pattern)
        if self.one_at_a_time:
            for lit in self._driven:
                for index in range(lit.source.width):
                    alone = np.where(np.arange(lit.source.width) == index, targets[lit], dark[lit])
                    yield targets | {output: dark[output] for output in self._driven} | {lit: alone}
        elif self._positions is not None:
            for position in self._positions:
                yield targets | (
                    {} if pattern is None and self._switches[0] in dark else {self._switches[0]: position[None]}
                )
        else:
            yield targets

    def weight_levels(self, shares: FloatArray) -> Targets:
        return _levels(self.cells, shares)

    def output_names(self) -> list[str]:
        """One for each column of `schedule`."""
        return [
            f"{source.label} channel {name}" + f" ({source.unit})" * bool(source.unit)
            for source in (output.source for output in self.outputs)
            for name in source.channel_names
        ]

    def schedule(self, plan: Plan) -> dict[str, FloatArray]:
        """The level of every output at each step of a run."""
        return {step: np.concatenate(list(levels.values())) for step, levels, _ in self._steps(plan)}

    def duration_s(self, plan: Plan) -> float:
        total, before = 0.0, {output: output.safe for output in self.outputs}
        for _, levels, repeats in self._steps(plan):
            moved = {o: steps for o in self.outputs if (steps := o.ramp_steps(before[o], levels[o]))}
            total += self.moving_s(moved)
            total += sum(detector.duration_s(repeats) for detector in self._detectors if repeats)
            before = levels
        return total

    def moving_s(self, steps: dict[Output, int]) -> float:
        """How long it takes to move these outputs in so many steps each, and to let them settle."""
        ramps_s = sum(n * (_EXCHANGE_S + o.source.step_s * (o.source.max_step is not None)) for o, n in steps.items())
        return ramps_s + max((output.source.settle_s for output in steps), default=0.0)

    def _steps(self, plan: Plan) -> Iterator[tuple[str, Targets, int]]:
        assert plan.patterns is not None
        levels = {output: output.rest for output in self.outputs}
        yield "start", levels, 0
        dark: list[tuple[str, FloatArray | None, int]] = (
            [("dark", None, plan.dark_repeats)] if plan.dark_repeats else []
        )
        for name, pattern, repeats in dark + [
            (f"pattern {n}", row, plan.repeats) for n, row in enumerate(plan.patterns)
        ]:
            turns = list(self.turns(pattern))
            for turn, targets in enumerate(turns):
                levels = levels | targets
                yield name + f", turn {turn}" * (len(turns) > 1), levels, repeats
        yield "safe", {output: output.safe for output in self.outputs}, 0


def _levels(outputs: Sequence[Output], shares: FloatArray) -> Targets:
    """From one share of the limits for each channel of these outputs."""
    parts = np.split(shares, np.cumsum([output.source.width for output in outputs[:-1]], dtype=int))
    return {output: output.levels_of(part) for output, part in zip(outputs, parts, strict=True)}
