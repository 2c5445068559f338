"""Matrix layers on the CPU beside aihwkit-lightning, with the same tiles, bits and noise.

Both cut a layer into tiles of 256 inputs, round inputs and sums to 8 bits over fixed ranges, add noise to each sum, and
have a programming error of 5%. Lightning draws that error for each batch, and adds noise only in `train()`. hwnoise
draws it when the weights change, so each of its training steps here changes them.

usage: pip install --no-deps aihwkit-lightning==2.1.0; python benchmarks/torch_products.py [--small]
"""

import copy
import sys

import torch
from aihwkit_lightning.nn.conversion import convert_to_analog
from aihwkit_lightning.simulator.configs import TorchInferenceRPUConfig, WeightNoiseInjectionType
from timing import best_seconds, print_table
from torch import nn

import hwnoise as hn
from hwnoise.torch import insert

SMALL = "--small" in sys.argv
OUTPUT_SD = 0.04
CHIP = hn.MatrixModel(
    inputs=256,
    programming_sd=0.05,
    input_bits=8,
    output_bits=8,
    output=hn.NoiseModel(additive_uncorrelated=OUTPUT_SD**2 / 2),
)


def lightning(model):
    config = TorchInferenceRPUConfig()
    config.mapping.max_input_size = 256
    config.forward.inp_res = config.forward.out_res = 254
    config.forward.out_bound, config.forward.out_noise = 12, OUTPUT_SD
    config.modifier.noise_type, config.modifier.std_dev = WeightNoiseInjectionType.ADD_NORMAL, 0.05
    ranges = config.pre_post.input_range
    ranges.enable, ranges.learn_input_range, ranges.init_from_data = True, False, 0
    return convert_to_analog(copy.deepcopy(model), config).train()


def convolutions(channels):
    return nn.Sequential(
        *(layer for _ in range(2) for layer in (nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU()))
    )


def forward(model, x):
    with torch.no_grad():
        model(x)


def step(model, x):
    model.zero_grad()
    model(x).sum().backward()
    with torch.no_grad():
        for weight in (parameter for parameter in model.parameters() if parameter.dim() > 1):
            weight.view(-1)[0] += 1e-4


def row(name, model, shape):
    x, ours = torch.randn(max(1, shape[0] // (8 if SMALL else 1)), *shape[1:]), copy.deepcopy(model)
    insert(ours, None, CHIP, x)
    cells = [name]
    for job in (forward, step):
        models = model, ours, lightning(model)
        clean, own, peer = (1e3 * best_seconds(lambda each=each, job=job: job(each, x), 3) for each in models)
        cells += [clean, own, peer, peer / own]
    return cells


if __name__ == "__main__":
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
    jobs = [
        ("Two 3 × 3 convolutions, 64 channels, 8 × 56 × 56", convolutions(64), (8, 64, 56, 56)),
        ("The same, 256 channels, 16 × 14 × 14", convolutions(256), (16, 256, 14, 14)),
        ("768-3072-768, 1,024 tokens", block, (8, 128, 768)),
        ("100-100, 32 samples", nn.Linear(100, 100), (32, 100)),
    ]
    header = ["Clean", "hwnoise", "Lightning", "Ratio"]
    print_table(["Forward, then with backward (ms)", *header, *header], [row(*job) for job in jobs])
