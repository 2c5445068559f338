"""Networks, and what noise does to them."""

from hwnoise.networks.activations import Activation, ReLU, Sigmoid, Tanh, Threshold
from hwnoise.networks.analog import AnalogStep
from hwnoise.networks.budget import Budget, Tolerance, noise_budget, noise_tolerance
from hwnoise.networks.exchange.data import class_numbers
from hwnoise.networks.exchange.onnx_writer import export_onnx
from hwnoise.networks.images import Conv2d, MaxPool, MeanPool
from hwnoise.networks.layers import Analog, Dense, Flatten, Gradients, Layer
from hwnoise.networks.linear import LinearCode, best_code, fit_code, pca_code
from hwnoise.networks.metric import Exemplars
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import Outputs
from hwnoise.networks.placement import Placement, place
from hwnoise.networks.prediction import predict
from hwnoise.networks.remedies import Ranking, Remedy, rank_remedies
from hwnoise.networks.reservoir import EchoStateNetwork, load_reservoir, mackey_glass
from hwnoise.networks.running import DeviceReservoir, Run, plan_run, run
from hwnoise.networks.similarity import Similarity, noisy_references, similarity_network
from hwnoise.networks.simulation import simulate
from hwnoise.networks.statistics import WeightStatistics, weight_statistics
from hwnoise.networks.storage import load_network
from hwnoise.networks.training import DivergedError, train
from hwnoise.networks.training_weights import random_conv2d, random_dense
from hwnoise.networks.wiring import DivideByGain, Limit, SubtractOffset, Wiring

__all__ = [
    "Activation",
    "Analog",
    "AnalogStep",
    "Budget",
    "Conv2d",
    "Dense",
    "DeviceReservoir",
    "DivergedError",
    "DivideByGain",
    "EchoStateNetwork",
    "Exemplars",
    "Flatten",
    "Gradients",
    "Layer",
    "Limit",
    "LinearCode",
    "MaxPool",
    "MeanPool",
    "Network",
    "Outputs",
    "Placement",
    "Ranking",
    "ReLU",
    "Remedy",
    "Run",
    "Sigmoid",
    "Similarity",
    "SubtractOffset",
    "Tanh",
    "Threshold",
    "Tolerance",
    "WeightStatistics",
    "Wiring",
    "best_code",
    "class_numbers",
    "export_onnx",
    "fit_code",
    "load_network",
    "load_reservoir",
    "mackey_glass",
    "noise_budget",
    "noise_tolerance",
    "noisy_references",
    "pca_code",
    "place",
    "plan_run",
    "predict",
    "random_conv2d",
    "random_dense",
    "rank_remedies",
    "run",
    "similarity_network",
    "simulate",
    "train",
    "weight_statistics",
]
