"""Small files, and random damage to them. Run it for a long campaign: python -m validation.damaged_files [rounds]"""

import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import hwnoise as hn

PIECES = [
    *(b",", b";", b"\t", b" ", b"\n", b"\r", b'"', b"\0", b"\xff", b"#", b"-", b".", b":", b"[", b"{", b"]", b"}"),
    *(b"1e999", b"1e308", b"-1", b"0", b"nan", b"null", b"dark", b"9" * 400, b" " * 3000, b"\xe2\x88\x9e", b"[]"),
]
VALUES = [b"null", b"-1", b"0", b"1e308", b"NaN", b"[]", b"{}", b'"x"', b"true", b"[[1]]", b"1000000000000"]
TABLES = {
    "scope.csv": ("Sample rate,2 Hz\nX,CH1,CH2\nSecond,Volt,Volt\n", "{half},{a},{b}\n"),
    "meter.csv": ("Log\n\nSamples;Date;Time;Power (dBm);Unit\n", "{i};3/11/2020;12:56:{i:02};{a};dBm\n"),
    "levels.txt": ("level\tt\ta\tb\n", "{level}\t{half}\t{a}\t{b}\n"),
    "scan.csv": ("Time,Channel,Value\n", "2024-03-01T10:00:{i:02}Z,10{odd},{a}\n"),
    "bare.dat": ("", "{half}  {a} {b}\n"),
}


def originals(folder):
    """Each file, with the function that reads it."""
    values = np.random.default_rng(0).normal(size=(12, 2)).round(4)
    fields = [
        {"i": i, "half": i / 2, "odd": i % 2, "level": ("dark", 0.5, 1)[i // 4], "a": a, "b": b}
        for i, (a, b) in enumerate(values)
    ]
    for name, (header, row) in TABLES.items():
        (folder / name).write_text(header + "".join(row.format(**line) for line in fields))
        yield folder / name, hn.read_recording
    np.save(folder / "array.npy", values)
    np.savez(folder / "arrays.npz", readings=values[None], dark=values)
    yield from ((folder / name, hn.read_recording) for name in ("array.npy", "arrays.npz"))
    with hn.Emulator(channels=2, noise=hn.NoiseModel(additive_uncorrelated=1e-4), rng=0) as device:
        cal = hn.calibrate(hn.acquire(device, repeats=10, progress=False))
    cal.save(folder / "cal.json")
    (folder / "limits.toml").write_text('forbid = ["drift"]\n[limits]\nadditive = 1e-3\nshot = { min = 0, max = 1 }\n')

    def use_calibration(path):
        loaded = hn.load_calibration(path)
        return repr(loaded), repr(hn.check(loaded, {"additive": 1})), repr(hn.compare(cal, loaded)), loaded.error_axes()

    yield folder / "cal.json", use_calibration
    yield folder / "limits.toml", lambda path: hn.check(cal, path)


def damaged(content, rng):
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        end = start + rng.integers(12)
        match rng.integers(6):
            case 0:
                content = content[:start] + content[end:]
            case 1:
                content = content[:start] + rng.bytes(1) + content[start + 1 :]
            case 2:
                content = content[:end] + content[start:] if rng.integers(4) else content[:start]
            case 3:
                content = content[:start] + PIECES[rng.integers(len(PIECES))] + content[start:]
            case _ if values := list(re.finditer(rb"\[[^][]*\]|-?\d[\d.e-]*|null", content)):
                value = values[rng.integers(len(values))]
                content = content[: value.start()] + VALUES[rng.integers(len(VALUES))] + content[value.end() :]
    return content


def campaign(rounds):
    warnings.simplefilter("error")
    rng, counts, slowest_s = np.random.default_rng(1), Counter(), 0.0
    with tempfile.TemporaryDirectory() as folder:
        for path, read in originals(Path(folder)):
            content = path.read_bytes()
            read(path)
            for _ in range(rounds):
                path.write_bytes(damaged(content, rng))
                start, outcome = time.process_time(), "read"
                try:
                    read(path)
                except hn.HwnoiseError as error:
                    # In a text table, an error that is not ours is a fault that was only put in better words.
                    foreign = path.name in TABLES and not isinstance(error.__cause__, hn.HwnoiseError | None)
                    outcome = f"fault in {path.name}: {error.__cause__!r:.90}" if foreign else "refused"
                except Exception as error:
                    outcome = f"crash in {path.name}: {error!r:.90}"
                counts[outcome] += 1
                slowest_s = max(slowest_s, time.process_time() - start)
    return f"{dict(counts)}; the slowest took {slowest_s:.2f} s"


if __name__ == "__main__":
    sys.stdout.write(campaign(int(sys.argv[1]) if len(sys.argv) > 1 else 2000) + "\n")
