"""A critic that attends over a team of changing size, as in MA-POCA (Cohen et al., 2022)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rollcast_common.data.critic_leaves import PRESENT, teammates_name
from rollcast_common.data.spaces import Leaf, Spaces
from rollcast_learner.models.encoders import StandardEncoder
from rollcast_learner.models.layers import mlp
from rollcast_learner.models.preprocessing import Preprocessor

_HEADS = 4


class TeamEncoder(nn.Module):
    """Makes one vector of the members that are present, whatever their order.

    With `with_actions`, it also sees what each teammate does, but never what the agent itself does.
    """

    def __init__(self, spaces: Spaces, features: Preprocessor, with_actions: bool) -> None:
        """`features` is for one member's observation."""
        super().__init__()
        config = features.config
        self.features = features
        self.member = StandardEncoder(features, config.hidden, layer_norm=True)
        size = self.size = _HEADS * -(-(config.hidden or (64,))[-1] // _HEADS)
        self.actions, inputs = None, self.member.size
        if with_actions:
            plain = config.model_copy(
                update={"normalize_observations": False, "image_layout": "flat"}
            )
            self.actions = Preprocessor(Spaces(spaces.action, spaces.action), plain)
            inputs += self.actions.vector_size + 1
        self.embed = mlp(inputs, (size,), "relu", layer_norm=True)
        self.queries_keys_values = nn.Linear(size, 3 * size)
        self.out = mlp(size + 1, (size,), "relu", layer_norm=True)

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        present = observation[PRESENT].float()  # [N, members], with the agent itself first
        rows, members = present.shape
        everyone = {
            leaf.name: torch.cat(
                [observation[leaf.name][:, None], _teammates(observation, leaf)], 1
            )
            for leaf in self.features.spaces.observation
        }
        hidden = self.member(self.features({k: v.flatten(0, 1) for k, v in everyone.items()}))
        hidden = hidden.view(rows, members, -1)
        if self.actions:
            leaves = self.actions.spaces.observation
            taken = {leaf.name: _teammates(observation, leaf).flatten(0, 1) for leaf in leaves}
            theirs = self.actions.vector(taken).view(rows, members - 1, -1)
            # A last feature of 1 marks the members whose action is known.
            known = nn.functional.pad(nn.functional.pad(theirs, (0, 1), value=1), (0, 0, 1, 0))
            hidden = torch.cat([hidden, known], 2)
        hidden = self.embed(hidden)

        parts = self.queries_keys_values(hidden).view(rows, members, 3, _HEADS, -1)
        queries, keys, values = parts.permute(2, 0, 3, 1, 4)
        absent = ((present - 1) * 1e4)[:, None, None]
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values, absent)
        hidden = hidden + attended.transpose(1, 2).flatten(2)
        count = present.sum(1, keepdim=True)
        pooled = (hidden * present[..., None]).sum(1) / count.clamp(min=1)
        result: Tensor = self.out(torch.cat([pooled, count / members], 1))
        return result


def _teammates(observation: Mapping[str, Tensor], leaf: Leaf) -> Tensor:
    return observation[teammates_name(leaf.name)]
