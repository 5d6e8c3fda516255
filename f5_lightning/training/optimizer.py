"""AdamW, with Muon on the hidden matrices if `recipe.optimizer` is "muon"."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from f5_lightning.acceleration.devices import get_training_dtype
from f5_lightning.model.attention import Attention
from f5_lightning.model.layers import DiTBlock
from f5_lightning.model.text_encoder import ConvNeXtBlock
from f5_lightning.training.recipe import Recipe

MUON_MOMENTUM = 0.95
MUON_SCALE = 0.4  # multiplied by sqrt(max(rows, columns)), gives updates of about AdamW's magnitude
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of each of `matrices` [count, rows, columns] toward 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    result = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    result = result.bfloat16() if get_training_dtype(result.device) == torch.bfloat16 else result
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, polynomial, result, beta=linear)
    return result.to(matrices.dtype)


def orthogonalize_across_ranks(matrices: Tensor) -> Tensor:
    """`orthogonalize_matrices`, with each rank computing one shard. All ranks must call this with equal `matrices`."""
    world_size = distributed.get_world_size()
    shard_size = -(-len(matrices) // world_size)
    local_matrices = matrices[distributed.get_rank() * shard_size :][:shard_size]
    # A GPU with bfloat16 computes in it, so nothing is lost by sending half the bytes.
    dtype = torch.bfloat16 if matrices.is_cuda else matrices.dtype
    shards = matrices.new_zeros(world_size, shard_size, *matrices.shape[1:], dtype=dtype)
    local_shard = shards[distributed.get_rank()]
    local_shard[: len(local_matrices)] = orthogonalize_matrices(local_matrices)
    distributed.all_gather(list(shards), local_shard)
    return shards.flatten(0, 1)[: len(matrices)].to(matrices.dtype)


def group_hidden_matrices(model: nn.Module) -> dict[tuple[int, ...], list[nn.Parameter]]:
    """Group the weights that Muon optimizes by matrix shape. A fused QKV weight counts as three matrices."""
    by_shape: dict[tuple[int, ...], list[Any]] = defaultdict(list)
    for module in model.modules():
        if not any(weight.requires_grad for weight in module.parameters()):
            continue
        # A subclass of DiTBlock may have replaced these layers.
        if isinstance(module, DiTBlock) and isinstance(module.attention, Attention):
            fused = module.attention.query_key_value
            output = module.attention.output
            by_shape[fused.out_features // 3, fused.in_features].append(fused.weight)
            by_shape[tuple(output.weight.shape)].append(output.weight)
        if isinstance(module, DiTBlock | ConvNeXtBlock):
            for layer in (module.expand, module.contract):
                if isinstance(layer, nn.Linear):
                    by_shape[tuple(layer.weight.shape)].append(layer.weight)
    return by_shape


class HybridOptimizer(Optimizer):
    """AdamW and Muon in one optimizer, because Lightning would count two optimizers as two steps.

    torch's Muon takes one matrix at a time and cannot split a fused projection, nor skip a step without a host sync.
    With `is_distributed`, the ranks divide the orthogonalization. Each keeps the full state, so a checkpoint does not
    depend on the world size.
    """

    # Makes a loss scaler call `step` unconditionally. Otherwise it synchronizes to check for non-finite gradients.
    _step_supports_amp_scaling = True

    def __init__(self, model: nn.Module, recipe: Recipe, is_distributed: bool = False) -> None:
        self._orthogonalize = orthogonalize_across_ranks if is_distributed else orthogonalize_matrices
        self.recipe = recipe  # not in `param_groups`, where a checkpoint would override a changed config
        matrices = group_hidden_matrices(model) if recipe.optimizer == "muon" else {}
        muon_weight_ids = {id(weight) for weights in matrices.values() for weight in weights}
        adamw_weights = [
            weight for weight in model.parameters() if weight.requires_grad and id(weight) not in muon_weight_ids
        ]
        groups: list[dict[str, Any]] = [{"params": adamw_weights}]
        groups += [{"params": weights, "shape": list(shape)} for shape, weights in matrices.items()]
        super().__init__(groups, {"lr": 0.0, "fused": True})

        # Allocate the state now, so that the trial step on the largest batch has the same memory use as training.
        for weight in self.param_groups[0]["params"]:
            zeros = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.state[weight] = {"step": weight.new_zeros((), dtype=torch.float32), **zeros}
        for group in self.param_groups[1:]:
            self.state[group["params"][0]] = {"momentum": torch.zeros_like(_stack_matrices(group["params"], group))}
        self.skip = next(model.parameters()).new_zeros((), dtype=torch.bool)
        """A device tensor. If it is True, `step` leaves the weights and the state unchanged."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._apply_adamw_step(self.param_groups[0])
        for group in self.param_groups[1:]:
            self._apply_muon_step(group)
        return loss

    def _apply_adamw_step(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        states = [self.state[weight] for weight in weights]
        adamw(
            params=weights,
            grads=[weight.grad for weight in weights],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            found_inf=self.skip.float(),
            amsgrad=False,
            beta1=self.recipe.betas[0],
            beta2=self.recipe.betas[1],
            lr=group["lr"],
            weight_decay=self.recipe.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _apply_muon_step(self, group: dict[str, Any]) -> None:
        weights = group["params"]
        update_mask = (~self.skip).float()
        gradients = _stack_matrices([weight.grad for weight in weights], group).nan_to_num_(0.0, 0.0, 0.0)
        momentum = self.state[weights[0]]["momentum"].lerp_(gradients, (1 - MUON_MOMENTUM) * update_mask)
        updates = self._orthogonalize(gradients.lerp_(momentum, MUON_MOMENTUM))  # Nesterov
        updates = updates * (update_mask * group["lr"] * MUON_SCALE * max(group["shape"]) ** 0.5)
        torch._foreach_mul_(weights, 1 - update_mask * group["lr"] * self.recipe.weight_decay)
        row_counts = [len(weight) for weight in weights]
        torch._foreach_sub_(weights, updates.flatten(0, 1).split(row_counts))


def _stack_matrices(tensors: list[Tensor], group: dict[str, Any]) -> Tensor:
    return torch.cat(tensors).view(-1, *group["shape"])
