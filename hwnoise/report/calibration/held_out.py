"""How the calibration did on patterns that it had not fitted, and how long it lasts."""

from functools import partial
from typing import TYPE_CHECKING

from hwnoise.core.calibration import Calibration
from hwnoise.core.held_out import GROWN, HeldOut
from hwnoise.report.page import PageTable, Plot, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LISTED_CHANNELS = 64


def held_out_section(cal: Calibration) -> Section:
    if (check := cal.held_out) is None:
        unchecked = "The recording has no random patterns, so nothing checked the response. The default plan has them."
        return Section("Held-out check", [unchecked] * (cal.evidence.response is not None))
    found = f"Each of {check.patterns} random patterns was predicted by the fit to all other patterns. "
    if check.miss:
        found += (
            f"That misses by {check.miss:.2%} of the range (rms), of whose variance {check.changing_share:.0%} changes "
            "when a pattern is set again. The model holds this miss."
        )
    else:
        found += "No miss stands out from the noise."
    items: list[str | Plot] = [f"{found} The noise of one reading is {check.noise:.2%} of the range."]
    if lifetime := check.lifetime:
        why = (
            "The reference pattern did not drift during the recording, which shows no more than that."
            if lifetime.at_least
            else f"By then, drift like that of the reference pattern makes the error {GROWN:g} times as large."
        )
        items.append(f"The calibration lasts {lifetime}. {why} hwnoise verify tells whether it still holds.")
    caption = "Each random pattern's mean less its prediction. The band is the rms noise of one reading."
    return Section("Held-out check", [*items, Plot(caption, partial(errors, check))])


def errors(check: HeldOut, ax: "Axes") -> "Axes":
    ax.axhspan(-100 * check.noise, 100 * check.noise, color="#eeeeee")
    for channel, drive, error in zip(check.channels, check.drive.T, check.error.T, strict=True):
        ax.plot(drive, 100 * error, "o", markersize=2.5, label=f"channel {channel}")
    ax.set(xlabel="drive", ylabel="error (% of the range)")
    ax.legend(ncols=2)
    return ax


def parameter_tables(cal: Calibration) -> list[PageTable]:
    """Of the function that was given as the response."""
    if not (parameters := cal.response_parameters):
        return []
    rows = [[channel, *row] for channel, row in enumerate(zip(*parameters.values(), strict=True))]
    caption = "The fitted parameters of the response, with 95% intervals."
    return [PageTable(caption, ["Channel", *parameters], rows[:_MOST_LISTED_CHANNELS])]
