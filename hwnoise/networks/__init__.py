"""Networks, and what noise does to them."""

from hwnoise.networks.analysis import Budget, Share, Tolerance, noise_budget, noise_tolerance
from hwnoise.networks.analysis.remedies import Ranking, Remedy, rank_remedies
from hwnoise.networks.formats.native import load_network
from hwnoise.networks.formats.onnx_writer import export_onnx
from hwnoise.networks.formats.samples import class_numbers
from hwnoise.networks.layers.activations import (
    GELU,
    Activation,
    Clip,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softplus,
    Tanh,
    Threshold,
)
from hwnoise.networks.layers.base import Analog, Dense, Flatten, Gradients, Layer
from hwnoise.networks.layers.convolution import Conv2d
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.layers.pooling import MaxPool, MeanPool
from hwnoise.networks.layers.random_weights import random_conv2d, random_dense
from hwnoise.networks.layers.wiring import DivideByGain, SubtractOffset, Wiring
from hwnoise.networks.models.linear import LinearCode, best_code, fit_code, pca_code
from hwnoise.networks.models.metric import Exemplars
from hwnoise.networks.models.reservoir import EchoStateNetwork, load_reservoir, mackey_glass
from hwnoise.networks.models.similarity import Similarity, noisy_references, similarity_network
from hwnoise.networks.models.weight_statistics import WeightStatistics, weight_statistics
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import Outputs
from hwnoise.networks.prediction.predicting import predict
from hwnoise.networks.running import DeviceReservoir, Run, plan_run, run
from hwnoise.networks.simulation.simulating import simulate
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.sites.placement import Placement, place
from hwnoise.networks.training.trainer import DivergedError, train

__all__ = [
    "GELU",
    "Activation",
    "Analog",
    "AnalogStep",
    "Budget",
    "Clip",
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
    "LeakyReLU",
    "LinearCode",
    "MaxPool",
    "MeanPool",
    "Network",
    "Outputs",
    "Physical",
    "Placement",
    "Ranking",
    "ReLU",
    "Remedy",
    "Run",
    "Share",
    "SiLU",
    "Sigmoid",
    "Similarity",
    "Softplus",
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
