"""Adam with gradient clipping, over all of a model's parameters as one tensor."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rollcast_common.data.spaces import Arrays
from rollcast_learner.core import collectives
from rollcast_learner.core.component import Component


class Optimizer(nn.Module):
    """Makes the parameters views of one flat tensor, so that a step is a handful of operations.

    It calls torch's functional Adam because building a `torch.optim.Adam` imports the compiler,
    which takes over a second. Create it after the model is on its device.
    """

    def __init__(self, model: nn.Module, max_grad_norm: float | None) -> None:
        super().__init__()
        self._max_grad_norm = max_grad_norm
        named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._weights = torch.cat([p.detach().flatten() for p in named.values()])
        self._grad, self._mean, self._square = (torch.zeros_like(self._weights) for _ in range(3))
        self.steps = nn.Buffer(self._weights.new_zeros(()))
        end = 0
        for name, parameter in named.items():
            part = slice(end, end := end + parameter.numel())
            parameter.data = self._weights[part].view_as(parameter)
            parameter.grad = self._grad[part].view_as(parameter)
            # The moments are saved by name, so a checkpoint does not depend on their order.
            key = name.replace(".", "/")
            self.register_buffer(f"mean/{key}", self._mean[part].view_as(parameter))
            self.register_buffer(f"square/{key}", self._square[part].view_as(parameter))

    @property
    def flat(self) -> tuple[Tensor, Tensor]:
        """All weights as one tensor, and their latest gradient as another."""
        return self._weights, self._grad

    def minimize(self, loss: Tensor, lr: float | Tensor) -> Tensor:
        """Takes one step, unless the gradient is not finite, and returns its unclipped norm."""
        self._grad.zero_()
        loss.backward()
        norm: Tensor = torch.linalg.vector_norm(collectives.mean_over_ranks(self._grad))
        adam(
            [self._weights],
            [self._grad],
            [self._mean],
            [self._square],
            [],
            [self.steps],
            fused=True,
            grad_scale=(norm / self._max_grad_norm).clamp_(min=1) if self._max_grad_norm else None,
            found_inf=(norm * 0).nan_to_num_(nan=1),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0.0,
            eps=1e-5,
            maximize=False,
        )
        return norm


class TorchOptimizers(Component):
    """Saves the state of any `torch.optim` optimizers that a module or its parts hold."""

    def __init__(self, module: nn.Module) -> None:
        self._optimizers = {
            f"torch_optimizer/{path}/{name}/": value
            for path, part in module.named_modules()
            for name, value in vars(part).items()
            if isinstance(value, torch.optim.Optimizer)
        }

    def get_data(self) -> Arrays:
        return {
            f"{prefix}{index}/{key}": value.cpu().numpy().copy()
            for prefix, optimizer in self._optimizers.items()
            for index, state in optimizer.state_dict()["state"].items()
            for key, value in state.items()
            if isinstance(value, Tensor)
        }

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        for prefix, optimizer in self._optimizers.items():
            state: dict[int, dict[str, Tensor]] = {}
            for name, array in shards[0].items() if shards else ():
                if name.startswith(prefix):
                    index, key = name.removeprefix(prefix).split("/")
                    state.setdefault(int(index), {})[key] = torch.tensor(array)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
