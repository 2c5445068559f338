"""Ranges and layer rankings on pretrained ResNet-18 and distilgpt2, which are downloaded by name.

usage: pip install transformers scikit-learn pillow
       python tests/validation/pretrained_models.py [ranges] [layers] [tokens] [bright] [--photos 16] [--side 224]
"""

import argparse
import inspect
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import hwnoise as hn
from hwnoise.torch import insert, rank_layers

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.torch_models import ResNet, brute_force, of_full_scale, perplexity

SHARES = (0.003, 0.01, 0.03)


def resnet():
    from transformers import AutoModelForImageClassification

    return AutoModelForImageClassification.from_pretrained("microsoft/resnet-18").eval()


def photographs(count, side):
    """Random square crops of scikit-learn's two sample photographs."""
    from sklearn.datasets import load_sample_images

    rng, images, crops = np.random.default_rng(0), load_sample_images().images, []
    for number in range(count):
        image = torch.tensor(images[number % 2] / 255, dtype=torch.float32).permute(2, 0, 1)
        size = int(rng.uniform(0.4, 1) * min(image.shape[1:]))
        top, left = (rng.integers(length - size + 1) for length in image.shape[1:])
        crops.append(nn.functional.interpolate(image[None, :, top : top + size, left : left + size], side, mode="area"))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (torch.cat(crops) - mean) / deviation


def ranges(options):
    model, x, central = resnet(), photographs(options.photos, options.side), {"version": torch.tensor(1)}

    def note(name, outputs):
        low, high = np.quantile(outputs.numpy(), [0.0005, 0.9995])
        central[f"{name}.range"] = torch.tensor([min(low, 0), high])

    convolutions = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d)}
    hooks = [one.register_forward_hook(lambda _, __, y, name=name: note(name, y)) for name, one in convolutions.items()]
    clean = model(x).logits
    for hook in hooks:
        hook.remove()
    for share in SHARES:
        errors = {}
        for name in ("least_error", "min_max", "central 99.9%", "per_channel"):
            given = {"ranges": central} if name.startswith("central") else {"ranges": name, "x": x}
            with insert(model, nn.Conv2d, of_full_scale(share), rng=0, **given):
                errors[name] = round(float((model(x).logits - clean).square().mean().sqrt()), 3)
        print(f"ResNet-18, noise {share:.1%}: rms error of the logits {errors}")


def layers(options):
    model, x = resnet(), photographs(options.photos, options.side)
    for share in SHARES[::2]:
        start = time.process_time()
        found = rank_layers(model, x, of_full_scale(share), analog=nn.Conv2d)
        middle = time.process_time()
        wanted = brute_force(model, x, of_full_scale(share), nn.Conv2d, lambda outputs: outputs.logits)
        speed, misses = (time.process_time() - middle) / (middle - start), [found[n] / wanted[n] - 1 for n in wanted]
        print(
            f"ResNet-18, noise {share:.1%}: {min(misses):+.0%} to {max(misses):+.0%} of one noisy pass for each layer, "
            f"{speed:.1f} times as fast. Worst: {next(iter(found))}"
        )


def tokens(options):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name)
    text = " ".join(inspect.getdoc(argparse).split()[:25] + inspect.getdoc(np.random.default_rng).split()[:250])
    data = {"input_ids": AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[:, :256]}
    for kind in ("min_max", "least_error", "per_channel", "per_token"):
        found = hn.simulate(
            model, data, of_full_scale(0.003), 3, analog="Conv1D", metric=perplexity, ranges=kind, rng=0
        )
        print(f"distilgpt2, noise 0.3%, {kind}: perplexity {found.score.value:.1f}, clean {found.clean_score:.1f}")


def bright(options):
    digits, model = hn.mnist_sample(), ResNet(width=4, classes=10)
    train, x = (torch.tensor(images).expand(-1, 3, -1, -1) for images in (digits.train_images, digits.test_images))
    optimizer, labels = torch.optim.Adam(model.parameters(), 1e-2), torch.tensor(digits.train_labels)
    with torch.enable_grad():
        for batch in torch.cat([torch.randperm(len(train)) for _ in range(2)]).split(100):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(train[batch]), labels[batch]).backward()
            optimizer.step()
    for share, kind in ((0.01, "least_error"), (0.03, "least_error"), (0.03, "min_max")):
        scores = []
        for data in (x, torch.cat([10 * x[:1], x[1:]])):
            with insert(model.eval(), nn.ReLU, of_full_scale(share), data, ranges=kind, rng=0):
                scores.append(np.mean([model(x[1:]).argmax(1).numpy() == digits.test_labels[1:] for _ in range(2)]))
        print(f"Small ResNet, noise {share:.0%}, {kind}: {scores[0]:.2%}, and {scores[1]:.2%} beside a bright sample")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["ranges", "layers", "tokens", "bright"])
    parser.add_argument("--photos", type=int, default=16)
    parser.add_argument("--side", type=int, default=224)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    for part in arguments.parts:
        with torch.no_grad():
            globals()[part](arguments)
