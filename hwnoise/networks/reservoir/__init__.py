"""Echo state networks whose reservoir is physical."""

from hwnoise.networks.reservoir.echo import EchoStateNetwork
from hwnoise.networks.reservoir.forecast import Forecast, Score
from hwnoise.networks.reservoir.series import mackey_glass

__all__ = ["EchoStateNetwork", "Forecast", "Score", "mackey_glass"]
