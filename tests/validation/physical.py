"""MNIST on the camera bench of examples/physical_neurons.py. Usage: python -m validation.physical MNIST_FOLDER"""

import dataclasses
import runpy
import sys
from pathlib import Path

import numpy as np

from hwnoise.io.mnist import load_mnist

from support.markdown import print_table

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "physical_neurons.py"))

if __name__ == "__main__":
    digits, rows = load_mnist(sys.argv[1]), []
    few = {name: getattr(digits, name)[:8000] for name in ("train_images", "train_labels")}
    for shape in ((6, 8), (16, 16), (32, 32)):
        cal, predicted, measured = EXAMPLE["main"](*shape, dataclasses.replace(digits, **few), test_images=10_000)
        feeds = cal.noise.feeds
        miswired = 0 if feeds is None else int(np.sum(feeds != np.arange(len(feeds))))
        rows.append((shape[0] * shape[1], f"{predicted.value:.2%}", f"{measured.value:.2%}", miswired))
    print_table(["Neurons", "Predicted", "Measured", "Miswired"], rows)
