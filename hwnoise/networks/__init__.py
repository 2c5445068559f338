"""Networks, and what noise does to them."""

from hwnoise.networks.activations import Activation, ReLU, Sigmoid, Tanh
from hwnoise.networks.analog import AnalogStep
from hwnoise.networks.images import Conv2d, MaxPool, MeanPool
from hwnoise.networks.layers import Analog, Dense, Flatten, Gradients, Layer
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import Outputs
from hwnoise.networks.placement import Placement, place
from hwnoise.networks.prediction import predict
from hwnoise.networks.reservoir import EchoStateNetwork, mackey_glass
from hwnoise.networks.simulation import simulate
from hwnoise.networks.statistics import WeightStatistics, weight_statistics
from hwnoise.networks.storage import load_network
from hwnoise.networks.training import DivergedError, train

__all__ = [
    "Activation",
    "Analog",
    "AnalogStep",
    "Conv2d",
    "Dense",
    "DivergedError",
    "EchoStateNetwork",
    "Flatten",
    "Gradients",
    "Layer",
    "MaxPool",
    "MeanPool",
    "Network",
    "Outputs",
    "Placement",
    "ReLU",
    "Sigmoid",
    "Tanh",
    "WeightStatistics",
    "load_network",
    "mackey_glass",
    "place",
    "predict",
    "simulate",
    "train",
    "weight_statistics",
]
