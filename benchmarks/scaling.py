"""Each main function and command on a small input, at the usual size, and at ten times that."""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from jobs import TERMS, TYPICAL
from timing import best_seconds, print_table

import hwnoise as hn
from hwnoise.networks import random_dense

NOISE = dict(zip(TERMS, TYPICAL, strict=True))
# Channels and samples. A recording follows the default plan, and the network is 784-100-10.
SIZES = {"small": (4, 100), "usual": (64, 2000), "ten times": (640, 20_000)}
MODEL = "--network net.onnx --data test.npz"
COMMANDS = {
    "acquire": "bench.toml -o again.nc --overwrite",
    "inspect": "run.nc",
    "calibrate": "run.nc -o again.json --report report.html",
    "check": "cal.json --limits limits.toml",
    "compare": "cal.json other.json",
    "predict": f"cal.json {MODEL}",
    "verify": "bench.toml cal.json",
    "run": f"bench.toml --calibration cal.json {MODEL} --report run.html",
}


def jobs(channels, samples):
    """Also writes the files that the commands need."""
    rng = np.random.default_rng(0)
    device = hn.Emulator(channels, hn.NoiseModel(**NOISE), rng=0)
    recording = hn.acquire(device)
    cal, other = hn.calibrate(recording), hn.calibrate(hn.acquire(device))
    net = hn.Network([random_dense(784, 100, rng=rng), hn.Sigmoid(), hn.Analog(), random_dense(100, 10, rng=rng)])
    x = rng.standard_normal((samples, 784), np.float32)
    labels = net(x).argmax(axis=1)
    recording.save("run.nc", overwrite=True)
    cal.save("cal.json")
    other.save("other.json")
    net.save("net.onnx")
    np.savez("test.npz", x=x, labels=labels)
    terms = "".join(f"{name} = {value}\n" for name, value in NOISE.items())
    Path("bench.toml").write_text(f"[emulator]\nchannels = {channels}\n[emulator.noise]\n{terms}")
    Path("limits.toml").write_text("[max]\nadditive = 1.0\n")
    side = min(channels, 128)
    chip = hn.Emulator(noise=hn.MatrixModel(inputs=side, outputs=side, programming_sd=0.03, read_sd=0.01), rng=0)
    written = hn.acquire(chip)
    chip_cal, unmarked = hn.calibrate(written), hn.Network([net.layers[index] for index in (0, 1, 3)])
    table = hn.Products(x[:, :36] @ x[:36, :10] + rng.normal(0, 0.1, (samples, 10)), inputs=x[:, :36])
    physical = hn.Network([net.layers[0], hn.Physical(), net.layers[-1]])
    functions = {
        "acquire": lambda: hn.acquire(device),
        "read_recording": lambda: hn.read_recording("run.nc"),
        "calibrate": lambda: hn.calibrate(recording),
        "cal.report": lambda: cal.report("report.html"),
        "load_calibration": lambda: hn.load_calibration("cal.json"),
        "check": lambda: hn.check(cal, "limits.toml"),
        "compare": lambda: hn.compare([cal, other]),
        "load_network": lambda: hn.load_network("net.onnx"),
        "predict": lambda: hn.predict(net, x, cal).accuracy(labels),
        "simulate": lambda: hn.simulate(net, x, cal, 100).accuracy(labels),
        "run": lambda: hn.run(net, x, device, cal),
        "train": lambda: hn.train(net, x, labels, cal, epochs=1),
        "noise_budget": lambda: hn.noise_budget(net, x, cal, labels),
        "noise_tolerance": lambda: hn.noise_tolerance(net, x, cal, labels, 0.9),
        "rank_remedies": lambda: hn.rank_remedies(net, x, cal, labels),
        "cal.verify": lambda: cal.verify(device),
        "cal.refresh": lambda: cal.refresh(device),
        "predict, Physical": lambda: hn.predict(physical, x, cal).accuracy(labels),
        "calibrate, Products": lambda: hn.calibrate(table),
        "acquire, a multiplier": lambda: hn.acquire(chip),
        "calibrate, a multiplier": lambda: hn.calibrate(written),
        "predict, a multiplier": lambda: hn.predict(unmarked, x, chip_cal).accuracy(labels),
        "run, a multiplier": lambda: hn.run(unmarked, x, chip, chip_cal, repeats=1),
    }
    return functions | {f"hwnoise {name}": command(name) for name in COMMANDS}


def command(name):
    line = [sys.executable, "-m", "hwnoise", name, *COMMANDS[name].split()]

    def job():
        finished = subprocess.run(line, capture_output=True, text=True)
        assert finished.returncode in (0, 1), finished.stderr  # 1 is a verdict

    return job


def seconds(name, job):
    """One run of a slow job, and the best of a few of a quick one."""
    start = time.perf_counter()
    job()
    taken = time.perf_counter() - start
    print(f"{name}: {taken:.3g} s", file=sys.stderr)
    return taken if taken > 0.2 else best_seconds(job, 2)


if __name__ == "__main__":
    columns = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for job in jobs(*SIZES["small"]).values():
            job()  # compiles
        for label, size in SIZES.items():
            columns.append({name: seconds(f"{label}: {name}", job) for name, job in jobs(*size).items()})
    print_table(["Seconds", *SIZES], [[f"`{name}`", *(column[name] for column in columns)] for name in columns[0]])
