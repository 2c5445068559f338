import subprocess
import sys

SCRIPT = """
import sys
sys.modules.update(torch=None, onnx=None, pytest=None)
import numpy as np
import hwnoise as hn
import hwnoise.cli.commands.run, hwnoise.report.run

device = hn.Emulator(2)
print(hn.run(hn.Network([hn.Analog()]), np.ones((1, 3)), device, device.noise).mean)
for job in (lambda: hn.load_network("model.onnx"), lambda: __import__("hwnoise.torch")):
    try:
        job()
    except (hn.HwnoiseError, ImportError) as error:
        print(error)
"""


def test_run_needs_no_extra_and_a_missing_one_is_named():
    lines = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    assert lines.splitlines() == [
        "[[1. 1. 1.]]",
        "ONNX files need: pip install onnx",
        "hwnoise.torch needs: pip install torch",
    ]
