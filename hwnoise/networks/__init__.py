"""Networks, and what noise does to them."""

from hwnoise.networks.activations import Activation, ReLU, Sigmoid, Tanh, Threshold
from hwnoise.networks.analog import AnalogStep
from hwnoise.networks.images import Conv2d, MaxPool, MeanPool
from hwnoise.networks.layers import Analog, Dense, Flatten, Gradients, Layer
from hwnoise.networks.linear import LinearCode, best_code, fit_code, pca_code
from hwnoise.networks.metric import Exemplars
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import Outputs
from hwnoise.networks.placement import Placement, place
from hwnoise.networks.prediction import predict
from hwnoise.networks.reservoir import EchoStateNetwork, load_reservoir, mackey_glass
from hwnoise.networks.similarity import Similarity, noisy_references, similarity_network
from hwnoise.networks.simulation import simulate
from hwnoise.networks.statistics import WeightStatistics, weight_statistics
from hwnoise.networks.storage import load_network
from hwnoise.networks.training import DivergedError, train
from hwnoise.networks.training_weights import random_conv2d, random_dense

__all__ = [
    "Activation",
    "Analog",
    "AnalogStep",
    "Conv2d",
    "Dense",
    "DivergedError",
    "EchoStateNetwork",
    "Exemplars",
    "Flatten",
    "Gradients",
    "Layer",
    "LinearCode",
    "MaxPool",
    "MeanPool",
    "Network",
    "Outputs",
    "Placement",
    "ReLU",
    "Sigmoid",
    "Similarity",
    "Tanh",
    "Threshold",
    "WeightStatistics",
    "best_code",
    "fit_code",
    "load_network",
    "load_reservoir",
    "mackey_glass",
    "noisy_references",
    "pca_code",
    "place",
    "predict",
    "random_conv2d",
    "random_dense",
    "similarity_network",
    "simulate",
    "train",
    "weight_statistics",
]
