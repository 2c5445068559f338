"""A PyTorch model, from the calibration of a device to retraining through it. An emulator stands in for the bench."""

import numpy as np
import torch
from torch import nn

import hwnoise as hn
from hwnoise.io.mnist import mnist_sample
from hwnoise.torch import insert


def fit(model, x, labels, epochs):
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), labels[batch]).backward()
            optimizer.step()


def main():
    torch.manual_seed(0)
    digits = mnist_sample().flat()
    x, labels = torch.tensor(digits.train_images), torch.tensor(digits.train_labels)
    model = nn.Sequential(nn.Linear(784, 24), nn.Sigmoid(), nn.Linear(24, 10))
    fit(model, x, labels, epochs=8)

    truth = hn.NoiseModel(
        additive_uncorrelated=0.01, additive_correlated=0.02, response="mach_zehnder", gain=np.linspace(0.9, 1.2, 8)
    )
    with hn.Emulator(8, truth, rng=0) as device:  # or hn.open_device("bench.toml")
        calibration = hn.calibrate(hn.acquire(device))

    accuracies = {}

    def report(stage, outputs):
        accuracies[stage] = outputs.accuracy(digits.test_labels).value
        print(f"{stage}: {accuracies[stage]:.1%}")

    report("predicted", hn.predict(hn.load_network(model), digits.test_images, calibration))

    # A week later each detector has an offset of its own, which the calibration does not know.
    with hn.Emulator(8, truth.replace(dark_offset=np.resize([0.4, -0.4], 8)), rng=1) as device:
        report("measured", hn.run(hn.load_network(model), digits.test_images, device, calibration))
        with insert(model, "1", calibration, x, device=device):  # without device=, it trains on the calibration alone
            fit(model, x, labels, epochs=3)
            retrained = hn.load_network(model)  # with the range at which it was trained
        report("retrained", hn.run(retrained, digits.test_images, device, calibration))
    return accuracies


if __name__ == "__main__":
    main()
