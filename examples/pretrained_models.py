"""Pretrained ResNet-18 and distilgpt2, from a calibration to reports with their most sensitive layers.

usage: pip install transformers scikit-learn pillow; python examples/pretrained_models.py
"""

import torch
from torch import nn

import hwnoise as hn

TEXT = (
    "Light passes through a mesh of interferometers, and a row of photodiodes reads the result. Each reading holds a "
    "little noise, which comes from the laser, from the detectors and from the converters. A network that runs on such "
    "a chip must give the right answer in spite of it."
)


def calibrated():
    """An emulator stands in for the bench, with noise of 0.3% of its full scale."""
    truth = hn.NoiseModel(additive_uncorrelated=0.003**2 / 2)
    with hn.Emulator(64, truth, rng=0) as device:  # or hn.open_device("bench.toml")
        return hn.calibrate(hn.acquire(device))


def perplexity(outputs, batch):
    logits, tokens = outputs["logits"][:, :-1], batch["input_ids"][:, 1:]
    return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).exp()


def pretrained():
    from sklearn.datasets import load_sample_images
    from transformers import AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer

    photos = torch.stack([torch.tensor(image) for image in load_sample_images().images]).permute(0, 3, 1, 2) / 255
    crops = torch.cat([photos[..., 100:324, left : left + 224] for left in (0, 200, 400)])
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    resnet = AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    gpt = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokens = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(TEXT, return_tensors="pt")
    return resnet, (crops - mean) / deviation, gpt, tokens


def main(resnet, images, gpt, tokens):
    cal = calibrated()
    cal.report("resnet.html", network=resnet, inputs=images, analog=nn.Conv2d)
    cal.report("gpt.html", network=gpt, inputs=tokens, analog="Conv1D", ranges="per_token", metric=perplexity)


if __name__ == "__main__":
    main(*pretrained())
