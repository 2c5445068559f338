"""Test accuracy in percent of the study's CNNs, on three seeds. Usage: cnn_accuracy.py [MNIST_FOLDER]"""

import sys

from hwnoise.io.mnist import load_mnist
from hwnoise.studies.classifiers import clean_accuracy
from hwnoise.studies.papers.cnn import POOLS, trained_cnn

from support.markdown import print_table

if __name__ == "__main__":
    digits, rows = load_mnist(*sys.argv[1:2]), []
    for name in POOLS:
        nets = (trained_cnn(name, digits, seed) for seed in range(3))
        rows.append(
            [name, *(f"{100 * clean_accuracy(net, digits.test_images, digits.test_labels):.2f}" for net in nets)]
        )
    print_table(["Network", "Seed 0", "Seed 1", "Seed 2"], rows)
