"""`simulate` on a device that multiplies, beside aihwkit-lightning and hand-written torch.

    python benchmarks/multiplying.py [--scale 1] [--aihwkit PYTHON]

Five programmings, with tiles of 256 rows, 8 bits in and out, programming error and read noise. The peers are given
their ranges, while hwnoise's time includes choosing them. Lightning has no read noise, so its output noise stands in.
aihwkit needs a torch of its own: `--aihwkit` names the interpreter that has it.
"""

import argparse
import functools
import itertools
import subprocess
import sys

import torch
from timing import best_seconds, print_table
from torch import nn
from torch.nn import functional

CHIPS, TILE, PROGRAMMING_SD, READ_SD, STEPS, INPUT_RANGE, OUTPUT_RANGE = 5, 256, 0.05, 0.02, 127, 3.0, 12.0


def jobs(scale):
    """Name, module, inputs, and the peers' best batch size."""
    torch.manual_seed(0)

    def mlp(*sizes):
        return nn.Sequential(*(part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())))[
            :-1
        ]

    def cnn(*layers):
        return nn.Sequential(*layers[:-1], nn.Flatten(), layers[-1])

    pooled = [part for size in ((1, 8), (8, 16)) for part in (nn.Conv2d(*size, 3), nn.ReLU(), nn.MaxPool2d(2))]
    small = cnn(*pooled, nn.Linear(400, 10))
    wide = [part for size in (3, 64) for part in (nn.Conv2d(size, 64, 3, padding=1), nn.ReLU())]
    for name, module, samples, shape, batch in (
        ("784-256-10", mlp(784, 256, 10), 10_000, (784,), 1000),
        ("768-3072-768", mlp(768, 3072, 768), 1000, (768,), 500),
        ("100-100-100-10", mlp(100, 100, 100, 10), 40_000, (100,), 4000),
        ("Two small convolutions", small, 2000, (1, 28, 28), 100),
        ("64-channel convolutions", cnn(*wide, nn.AvgPool2d(8), nn.Linear(1024, 10)), 40, (3, 32, 32), 4),
    ):
        yield name, module.eval(), torch.randn(max(1, round(scale * samples)), *shape), batch


def converted(values, bound):
    """In place."""
    return values.mul_(STEPS / bound).clamp_(-STEPS, STEPS).round_().mul_(bound / STEPS)


def by_hand(module, x, batch):
    """Read noise is drawn at the outputs, and a convolution's tiles are groups of channels, so nothing is unfolded."""

    def programmed(layer):
        largest = layer.weight.abs().max()
        held = torch.randn_like(layer.weight).mul_(PROGRAMMING_SD).add_(layer.weight / largest)
        return [part.contiguous() for part in held.split(TILE // held[0, 0].numel(), dim=1)], largest * INPUT_RANGE

    def product(layer, tiles, scale, inputs):
        total, drives = None, converted(inputs / INPUT_RANGE, 1.0).split(tiles[0].shape[1], dim=1)
        for drive, tile in zip(drives, tiles, strict=True):
            if isinstance(layer, nn.Linear):
                sums, norms = drive @ tile.T, torch.linalg.vector_norm(drive, dim=1, keepdim=True)
            else:
                sums, squares = functional.conv2d(drive, tile, padding=layer.padding), drive.square().sum(1, True)
                norms = functional.conv2d(squares, torch.ones_like(tile[:1, :1]), padding=layer.padding).sqrt_()
            sums = converted(sums.addcmul_(torch.randn_like(sums), norms, value=READ_SD), OUTPUT_RANGE)
            total = sums if total is None else total.add_(sums)
        return total.mul_(scale).add_(layer.bias.view(-1, *[1] * (total.ndim - 2)))

    for _ in range(CHIPS):
        chips = {layer: programmed(layer) for layer in module if hasattr(layer, "weight")}
        for values in x.split(batch):
            for layer in module:
                values = product(layer, *chips[layer], values) if layer in chips else layer(values)


def passes(module, x, batch, program=lambda: None):
    for _ in range(CHIPS):
        program()
        for values in x.split(batch):
            module(values)


def lightning(module):
    from aihwkit_lightning.nn.conversion import convert_to_analog
    from aihwkit_lightning.simulator.configs import TorchInferenceRPUConfig, WeightClipType, WeightNoiseInjectionType

    config = TorchInferenceRPUConfig()
    config.mapping.max_input_size, config.clip.type = TILE, WeightClipType.LAYER_GAUSSIAN
    config.forward.inp_res = config.forward.out_res = 2 * STEPS
    config.forward.out_bound, config.forward.out_noise = OUTPUT_RANGE, READ_SD
    config.modifier.noise_type, config.modifier.std_dev = WeightNoiseInjectionType.ADD_NORMAL, PROGRAMMING_SD
    ranges = config.pre_post.input_range
    ranges.enable, ranges.init_value, ranges.init_from_data, ranges.learn_input_range = True, INPUT_RANGE, 0, False
    return convert_to_analog(module, config).train()  # it draws noise only in this mode


def time_aihwkit(module, x, batch):
    from aihwkit.inference import PCMLikeNoiseModel
    from aihwkit.nn.conversion import convert_to_analog
    from aihwkit.simulator.configs import BoundManagementType, InferenceRPUConfig, WeightNoiseType

    config = InferenceRPUConfig(noise_model=PCMLikeNoiseModel(), drift_compensation=None)
    config.mapping.max_input_size = config.mapping.max_output_size = TILE
    config.forward.inp_res = config.forward.out_res = 1 / (2 * STEPS)
    config.forward.w_noise, config.forward.w_noise_type = READ_SD, WeightNoiseType.ADDITIVE_CONSTANT
    config.forward.out_noise, config.forward.bound_management = 0.0, BoundManagementType.NONE
    analog = convert_to_analog(module, config).eval()
    return best_seconds(lambda: passes(analog, x, batch, analog.program_analog_weights), 1)


def main(options):
    import hwnoise as hn

    chip = hn.MatrixModel(
        inputs=TILE, outputs=TILE, programming_sd=PROGRAMMING_SD, read_sd=READ_SD, input_bits=8, output_bits=8
    )
    rows = []
    for name, module, x, batch in jobs(options.scale):
        net, inputs = hn.load_network(module).astype("float32"), x.numpy()
        ours = best_seconds(functools.partial(hn.simulate, net, inputs, chip, CHIPS, rng=0, progress=False), 3)
        clean = min(
            best_seconds(functools.partial(passes, module, x, batch), 2),
            CHIPS * best_seconds(functools.partial(net, inputs), 3),
        )
        peers = functools.partial(by_hand, module), functools.partial(passes, lightning(module))
        theirs = [best_seconds(functools.partial(peer, x, batch), 2) for peer in peers]
        rows.append([f"{name}, {len(x):,} samples", ours, clean, ours / clean, *(each / ours for each in theirs)])
    header = ["Network", "hwnoise (s)", "Clean (s)", "Over clean", "By hand, over hwnoise", "Lightning, over hwnoise"]
    if options.aihwkit:
        command = [options.aihwkit, __file__, "--scale", str(options.scale), "--only-aihwkit"]
        times = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
        header, rows = (
            [*header, "aihwkit, over hwnoise"],
            [[*row, float(time) / row[1]] for row, time in zip(rows, times, strict=True)],
        )
    print_table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of samples")
    parser.add_argument("--aihwkit")
    parser.add_argument("--only-aihwkit", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    if options.only_aihwkit:
        print(*(time_aihwkit(*job[1:]) for job in jobs(options.scale)))
        sys.exit()
    main(options)
