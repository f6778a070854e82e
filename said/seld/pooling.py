"""Batch normalization followed by max pooling, computed in the reverse order because that is cheaper.

Batch normalization is monotonic in each channel: increasing for a positive weight and decreasing for a negative one.
With the sign of the weight moved into the convolution, pooling can come first, so that only the pooled values are
normalized. The batch statistics are still computed from all values.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class _MaxPoolWithStatistics(torch.autograd.Function):
    """Returns the pooled values and each channel's mean and variance before pooling. The gradient takes one pass."""

    @staticmethod
    def forward(context: Any, values: Tensor, kernel_size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        pooled, max_indices = F.max_pool2d(values, kernel_size, return_indices=True)
        zeros = torch.zeros(values.shape[1], device=values.device)
        mean, variance = torch.batch_norm_update_stats(values, zeros, zeros.clone(), 0.0)
        context.save_for_backward(values, max_indices, mean)
        return pooled, mean, variance

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        values, max_indices, mean = context.saved_tensors
        pooled_gradient, mean_gradient, variance_gradient = gradients
        values_per_channel = values.numel() / len(mean)
        slope = 2 * variance_gradient / values_per_channel
        # This is an affine function of each channel's values, which batch_norm with fixed statistics computes fastest.
        gradient = F.batch_norm(
            values, mean, torch.ones_like(mean), slope, mean_gradient / values_per_channel, eps=1e-12
        )
        # Flat indices are much faster than scatter_add_, which would copy the entire gradient to float32.
        offsets = torch.arange(len(values))[:, None] * gradient.stride(0) + torch.arange(len(mean)) * gradient.stride(1)
        indices = torch.add(offsets[:, None, None], max_indices.permute(0, 2, 3, 1), alpha=gradient.stride(3))
        gradient.as_strided([gradient.numel()], [1]).put_(indices, pooled_gradient.permute(0, 2, 3, 1), accumulate=True)
        return gradient, None


class PooledBlocks(nn.Sequential):
    """A sequence of blocks, each of a convolution without bias, batch normalization, max pooling and a ReLU."""

    def forward(self, values: Tensor) -> Tensor:
        if values.is_cuda:  # With cuDNN, the standard order is fast enough.
            return super().forward(values)
        layers: list[Any] = list(self)
        for convolution, norm, pool in zip(layers[::4], layers[1::4], layers[2::4], strict=True):
            signs = torch.where(norm.weight < 0, -1.0, 1.0)
            values = F.conv2d(values, convolution.weight * signs[:, None, None, None], padding=convolution.padding)
            if self.training:
                values_per_channel = values.numel() / len(signs)
                values, mean, variance = _MaxPoolWithStatistics.apply(values, pool.kernel_size)
                norm.running_mean.lerp_(signs * mean.detach(), norm.momentum)
                bessel_correction = values_per_channel / (values_per_channel - 1)
                norm.running_var.lerp_(variance.detach() * bessel_correction, norm.momentum)
            else:
                values, mean, variance = pool(values), signs * norm.running_mean, norm.running_var
            scale = signs * norm.weight * torch.rsqrt(variance + norm.eps)
            values = torch.addcmul((norm.bias - mean * scale)[:, None, None], values, scale[:, None, None]).relu()
        return values
