"""Adam and Muon with gradient clipping, over all of a model's parameters as one tensor."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rollcast_learner.core import collectives

_MOMENTUM = 0.9
# Muon's step, for each weight, as a share of the learning rate. Adam's is about half of this.
_MUON_STEP = 0.4
# Weight decay stops at this share of a matrix's first norm, or a long wait for a reward, which
# gives no gradient, would shrink the network to nothing.
_LEAST_NORM = 1 / 3
# A matrix is left to Adam if its shorter side squared, times its longer side, is more than this.
_MOST_MUON_WORK = 1 << 26


def orthogonalize(matrix: Tensor) -> Tensor:
    """Returns the matrix with its singular values moved close to 1, by Newton-Schulz iteration.

    The coefficients are those of Jordan et al. (2024). Each iteration multiplies a small singular
    value by 3.4, so three of them leave small only those below a hundredth of the matrix's norm.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    wide: Tensor = (matrix.T if tall else matrix) / (torch.linalg.vector_norm(matrix) + 1e-7)
    for _ in range(3):
        gram = wide @ wide.T
        wide = torch.addmm(
            wide, gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445
        )
    return wide.T if tall else wide


def _suits_muon(weight: Tensor) -> bool:
    short, long = sorted((len(weight), weight[0].numel()))
    return short * short * long <= _MOST_MUON_WORK


class Optimizer(nn.Module):
    """Makes the parameters views of one flat tensor, so that a step is a handful of operations.

    It calls torch's functional Adam because building a `torch.optim.Adam` imports the compiler,
    which takes over a second. Create it after the model is on its device.
    """

    def __init__(
        self,
        model: nn.Module,
        max_grad_norm: float | None,
        muon: Iterable[Tensor] = (),
        muon_weight_decay: float = 0.0,
    ) -> None:
        """The weights of hidden layers in `muon` get Muon (Jordan et al., 2024), and the rest Adam.

        Muon steps equally far in every direction of a layer's inputs. Adam's step is taken up by
        the few inputs that are largest, such as the parts of a picture that never change.
        """
        super().__init__()
        self.extra_loss: Callable[[], Tensor] | None = None
        """Returns a term that each step adds to its loss, such as that of cloning."""
        self._max_grad_norm, self._muon_weight_decay = max_grad_norm, muon_weight_decay
        named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        matrices = {id(weight) for weight in muon if _suits_muon(weight)}
        named = dict(sorted(named.items(), key=lambda item: id(item[1]) in matrices))
        self._matrices: list[Tensor] = []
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
            if id(parameter) in matrices:
                self._matrices.append(self._weights[part].view(len(parameter), -1))
        self._least_norms = [_LEAST_NORM * matrix.norm() for matrix in self._matrices]
        self._adam_size = end - sum(matrix.numel() for matrix in self._matrices)

    @property
    def flat(self) -> tuple[Tensor, Tensor]:
        """All weights as one tensor, and their latest gradient as another."""
        return self._weights, self._grad

    def minimize(self, loss: Tensor, lr: float | Tensor) -> Tensor:
        """Takes one step, unless the gradient is not finite, and returns its unclipped norm."""
        self._grad.zero_()
        (loss + self.extra_loss() if self.extra_loss else loss).backward()
        norm: Tensor = torch.linalg.vector_norm(collectives.mean_over_ranks(self._grad))
        divisor = (norm / self._max_grad_norm).clamp_(min=1) if self._max_grad_norm else None
        skipped, own = (norm * 0).nan_to_num_(nan=1), slice(self._adam_size)
        adam(
            [self._weights[own]],
            [self._grad[own]],
            [self._mean[own]],
            [self._square[own]],
            [],
            [self.steps],
            fused=True,
            grad_scale=divisor,
            found_inf=skipped,
            amsgrad=False,
            beta1=_MOMENTUM,
            beta2=0.999,
            lr=lr,
            weight_decay=0.0,
            eps=1e-5,
            maximize=False,
        )
        if self._matrices:
            self._muon_step(lr, 1 if divisor is None else divisor, 1 - skipped)
        return norm

    def _muon_step(self, lr: float | Tensor, divisor: float | Tensor, taken: Tensor) -> None:
        """Uses Nesterov's momentum. `taken` is 0 for a step that is to change nothing."""
        gradient = (self._grad[self._adam_size :] / divisor).nan_to_num_(0, 0, 0)
        momentum = self._mean[self._adam_size :].lerp_(gradient, taken * (1 - _MOMENTUM))
        sizes, step = [matrix.numel() for matrix in self._matrices], taken * lr
        parts = gradient.lerp_(momentum, _MOMENTUM).split(sizes)
        for matrix, part, least in zip(self._matrices, parts, self._least_norms, strict=True):
            if decay := self._muon_weight_decay:
                matrix.mul_(1 - step * decay * (matrix.norm() > least))
            direction = orthogonalize(part.view_as(matrix))
            matrix.addcmul_(direction, step, value=-_MUON_STEP * math.sqrt(max(matrix.shape)))
