"""Which vectors a layer multiplies by its weights. The rest of the code sees only a matrix (input, output)."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

Gradients = tuple[torch.Tensor | None, torch.Tensor | None]


class Vectors:
    """A linear layer: inputs as (row, input), and weights as (output, input)."""

    groups = 1

    def patches(self, x: torch.Tensor) -> torch.Tensor:
        """A view (sample, height, width, channel, kernel row, kernel column)."""
        return x[:, None, None, :, None, None]

    def product(self, x: torch.Tensor, matrix: torch.Tensor, part: slice) -> torch.Tensor:
        """The sums over a part of the inputs, with the matrix's columns last."""
        return x[:, part] @ matrix[part]

    def arranged(self, outputs: torch.Tensor) -> torch.Tensor:
        """From the columns last to the layer's own order of axes."""
        return outputs

    def exact(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        return functional.linear(x, weight, bias)

    def backward(self, at: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, wanted: list[bool]) -> Gradients:
        """At the inputs and at the weights, from the gradient at the outputs."""
        return at @ weight if wanted[0] else None, at.T @ x if wanted[1] else None


@dataclass(frozen=True)
class Patches(Vectors):
    """A convolution of images (sample, channel, height, width), which are padded with zeros."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: int
    groups: int

    @classmethod
    def of(cls, layer: nn.Conv1d | nn.Conv2d, padding: int) -> "Patches":
        if isinstance(layer, nn.Conv2d):
            return cls(layer.kernel_size, layer.stride, layer.dilation, padding, layer.groups)
        return cls((1, *layer.kernel_size), (1, *layer.stride), (1, *layer.dilation), padding, layer.groups)

    def patches(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.pad(x, [self.padding] * 4) if self.padding else x
        for axis, (size, stride, gap) in enumerate(zip(self.kernel, self.stride, self.dilation, strict=True)):
            x = x.unfold(2 + axis, gap * (size - 1) + 1, stride)
        return x[..., :: self.dilation[0], :: self.dilation[1]].permute(0, 2, 3, 1, 4, 5)

    def product(self, x: torch.Tensor, matrix: torch.Tensor, part: slice) -> torch.Tensor:
        """A part may begin or end within a channel's kernel. The rest of that kernel is then zero."""
        area = math.prod(self.kernel)
        first, last = part.start // area, math.ceil(part.stop / area)
        filters = functional.pad(matrix[part].T, (part.start - first * area, last * area - part.stop))
        channels = torch.unflatten(x, 1, (self.groups, -1))[:, :, first:last].flatten(1, 2)
        return self.exact(channels, filters.reshape(len(filters), -1, *self.kernel), None).movedim(1, -1)

    def arranged(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.movedim(-1, 1).contiguous()

    def exact(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        return functional.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)

    def backward(self, at: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, wanted: list[bool]) -> Gradients:
        settings = self.stride, [self.padding] * 2, self.dilation, False, [0, 0], self.groups
        found = torch.ops.aten.convolution_backward(at, x, weight, None, *settings, [*wanted, False])
        return found[0], found[1]


def matrix_of(weight: torch.Tensor) -> torch.Tensor:
    """As (input, output). Under groups, each output has the inputs of its own group."""
    return weight.detach().reshape(len(weight), -1).T


def peaks_of(x: torch.Tensor) -> torch.Tensor:
    """Each sample's largest size, or 1 for 0, in a shape that divides it."""
    peaks = x.abs().amax(tuple(range(1, x.dim())), keepdim=True)
    return torch.where(peaks > 0, peaks, 1.0)
