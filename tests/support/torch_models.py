"""Small models with the shapes of ResNet-18 and GPT-2, which need no download."""

import torch
from torch import nn

import hwnoise as hn
from hwnoise.torch import insert


def of_full_scale(share):
    return hn.NoiseModel(additive_uncorrelated=share**2 / 2, span=(0, 1))


@torch.no_grad()
def brute_force(model, x, noise, analog, logits=lambda outputs: outputs):
    """Each layer's squared error from one noisy pass of its own."""
    clean, found = logits(model(x)), {}
    with insert(model, analog, noise, x) as inserted:
        saved = inserted.state_dict()
    for name in inserted.layers:
        own = {key: value for key, value in saved.items() if key.rpartition(".")[0] in ("", name)}
        with insert(model, name, noise, ranges=own):
            found[name] = float((logits(model(x)) - clean).square().mean())
    return found


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else nn.Identity()

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += self.downsample(x)
        return self.relu(out)


class ResNet(nn.Sequential):
    def __init__(self, width=64, classes=1000):
        widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        stem = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
        super().__init__(*stem, *map(Residual, widths, widths[1:]), *head)


class Conv1D(nn.Module):
    """As Hugging Face's: a linear layer with its weights as (in, out)."""

    def __init__(self, nf, nx):
        super().__init__()
        self.nf, self.weight, self.bias = nf, nn.Parameter(torch.randn(nx, nf) / nx**0.5), nn.Parameter(torch.rand(nf))

    def forward(self, x):
        return x @ self.weight + self.bias


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_attn, self.c_proj = Conv1D(3 * width, width), Conv1D(width, width)
        self.mlp = nn.Sequential(Conv1D(4 * width, width), nn.GELU(), Conv1D(width, 4 * width))

    def forward(self, x):
        x = x + self.c_proj(nn.functional.scaled_dot_product_attention(*self.c_attn(x).chunk(3, -1), is_causal=True))
        return x + self.mlp(x)


class LanguageModel(nn.Module):
    def __init__(self, words=50, width=16):
        super().__init__()
        self.embedding, self.blocks = nn.Embedding(words, width), nn.ModuleList(Block(width) for _ in range(2))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words)

    def forward(self, input_ids, attention_mask=None):
        x = self.embedding(input_ids)
        for block in self.blocks:
            x = block(x)
        return {"logits": self.head(self.norm(x))}

    @classmethod
    def with_outlier_token(cls):
        """As in GPT-2, one token of each text has far larger activations than the others."""
        model, tokens = cls(), torch.randint(1, 50, (8, 24))
        model.embedding.weight.data[0] *= 30
        tokens[:, -1] = 0
        return model, tokens


def perplexity(outputs, batch):
    logits, tokens = outputs["logits"][:, :-1], batch["input_ids"][:, 1:]
    return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).exp()
