"""Echo state networks whose reservoir is physical."""

from hwnoise.networks.models.reservoir.echo import EchoStateNetwork
from hwnoise.networks.models.reservoir.forecast import Forecast, Score
from hwnoise.networks.models.reservoir.series import mackey_glass
from hwnoise.networks.models.reservoir.storage import load_reservoir

__all__ = ["EchoStateNetwork", "Forecast", "Score", "load_reservoir", "mackey_glass"]
