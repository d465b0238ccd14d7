"""Make the float32 rounding of a Chronos-2 forecast independent of the other series in its batch.

Only `load_pipeline` imports this module, because it imports torch.
"""

from typing import Any

import torch
from chronos.chronos2.layers import AttentionOutput
from torch import Tensor, nn

MIN_MATRIX_ROWS = 16  # MKL multiplies fewer rows with other kernels, which round differently

type Moments = tuple[Tensor, Tensor]  # the location and scale of each row


def make_batch_invariant(model: Any) -> None:
    """Replace the layers of a `Chronos2Model` whose rounding depends on the batch with equivalent ones."""
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear):
            model.set_submodule(name, _PaddedLinear(module))
    for block in model.encoder.block:
        block.layer[1] = _SeparateGroupAttention(block.layer[1])
    model.instance_norm = _RowwiseNorm(model.instance_norm)


class _PaddedLinear(nn.Module):
    """A linear layer that multiplies at least MIN_MATRIX_ROWS rows."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        if (row_count := len(rows)) < MIN_MATRIX_ROWS:
            rows = nn.functional.pad(rows, (0, 0, 0, MIN_MATRIX_ROWS - row_count))
        return nn.functional.linear(rows, self.weight, self.bias)[:row_count].view(*inputs.shape[:-1], -1)


class _SeparateGroupAttention(nn.Module):
    """Attention within each group (a target and its covariates), instead of over the whole batch with a mask.

    All groups must have the same size.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer: Any = layer

    def forward(self, hidden_states: Tensor, attention_mask: Tensor, output_attentions: bool = False) -> Any:
        """`hidden_states` is `(row, token, feature)`, and the additive `attention_mask` is `(token, 1, row, row)`."""
        group_ids = attention_mask[-1, 0].argmax(dim=1)  # the last token is a forecast, so only the groups mask it
        rows = group_ids.argsort(stable=True).view(len(set(group_ids.tolist())), -1)  # (group, variate)
        if rows.shape[1] == 1:  # the only attention weight is 1, so queries and keys are not needed
            attention = self.layer.self_attention
            outputs = attention.o(attention.v(self.layer.layer_norm(hidden_states)))
            return AttentionOutput(hidden_states=hidden_states + outputs)
        mask = attention_mask[:, :, rows[:, :, None], rows[:, None]].permute(2, 0, 1, 3, 4).flatten(0, 1)
        outputs = self.layer(hidden_states[rows.T].flatten(1, 2), mask.contiguous())[0]
        return AttentionOutput(hidden_states=outputs.reshape(hidden_states.shape)[rows.T.flatten().argsort()])


class _RowwiseNorm(nn.Module):
    """Normalize one row at a time, because torch rounds sinh and arcsinh differently at the end of a tensor."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.norm: Any = norm

    def forward(self, values: Tensor, moments: Moments | None = None) -> tuple[Tensor, Moments]:
        row_moments = [None] * len(values) if moments is None else _split_moments(moments)
        rows, used_moments = zip(*map(self.norm, torch.split(values, 1), row_moments, strict=True), strict=True)
        locations, scales = zip(*used_moments, strict=True)
        return torch.cat(rows), (torch.cat(locations), torch.cat(scales))

    def inverse(self, values: Tensor, moments: Moments) -> Tensor:
        return torch.cat(list(map(self.norm.inverse, torch.split(values, 1), _split_moments(moments), strict=True)))


def _split_moments(moments: Moments) -> list[Any]:
    return list(zip(*(torch.split(moment, 1) for moment in moments), strict=True))
