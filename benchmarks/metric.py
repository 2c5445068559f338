"""The metric network's test accuracy in percent, and its times, on three seeds. Usage: metric.py [MNIST_FOLDER]"""

import sys
import time

from timing import print_table

from hwnoise.io.mnist import load_mnist
from hwnoise.networks import Exemplars
from hwnoise.studies.classifiers import clean_accuracy
from hwnoise.studies.papers.metric import trainings

if __name__ == "__main__":
    digits, rows = load_mnist(*sys.argv[1:2]), []
    for seed in range(3):
        start = time.perf_counter()
        exemplars = Exemplars.choose(digits.train_images, digits.train_labels, rng=seed)
        choosing = time.perf_counter() - start
        computed, random = trainings(exemplars, digits, seed).values()
        thresholds = clean_accuracy(exemplars.network("threshold"), digits.test_images, digits.test_labels)
        shares = thresholds, computed.accuracies[0], computed.accuracies[-1], random.accuracies[-1]
        rows.append([seed, *(f"{100 * share:.2f}" for share in shares), choosing, computed.seconds])
    print_table(
        ["Seed", "Thresholds", "Sigmoids", "Trained", "From random weights", "Choosing (s)", "Training (s)"], rows
    )
