"""Echo state networks whose reservoir is physical."""

from hwnoise.networks.reservoir.echo import EchoStateNetwork
from hwnoise.networks.reservoir.forecast import Forecast, Score
from hwnoise.networks.reservoir.series import mackey_glass
from hwnoise.networks.reservoir.storage import load_reservoir

__all__ = ["EchoStateNetwork", "Forecast", "Score", "load_reservoir", "mackey_glass"]
