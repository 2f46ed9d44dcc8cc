"""A policy as the ONNX file that Unity's ML-Agents package runs."""

import copy
import io
import warnings
from collections.abc import Iterator

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rollcast_common.data.contract import NORMAL, UNIFORM, Contract, next_name
from rollcast_common.data.spaces import Arrays, child_name
from rollcast_common.envs.unity import CONTINUOUS, DISCRETE, sensor_key
from rollcast_common.errors import UsageError
from rollcast_learner.models.acting import ActingModule, TorchPolicy
from rollcast_learner.models.actor_critic import ActorCritic
from rollcast_learner.models.export.acting_graph import ExportError, example_inputs

_OPSET = 9
_MODEL_VERSION = 3
_MASKS, _MEMORY_IN, _MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"


class _ForUnity(nn.Module):
    """Unity feeds floats alone, keeps one vector of memory, and leaves the noise to the graph."""

    def __init__(self, policy: ActingModule) -> None:
        super().__init__()
        self.policy = policy
        contract = self._contract = policy.contract
        spaces, names = contract.spaces, [leaf.name for leaf in contract.spaces.action]
        self._parts = {
            f"{part}_actions": name
            for part in (CONTINUOUS, DISCRETE)
            if (name := child_name("action", part)) in names
        }
        self._sensors = {sensor_key(i): leaf for i, leaf in enumerate(spaces.observation)}
        named = all(leaf.name == child_name("observation", k) for k, leaf in self._sensors.items())
        if not named or len(self._parts) != len(names):
            raise UsageError(
                "--unity is for a policy that was trained on a Unity env, whose sensors and "
                "actions it has. Leave it out for a plain ONNX file."
            )
        if any(leaf.stack for leaf in spaces.observation):
            raise UsageError(
                "Unity would not stack this policy's frames. Train without frame_stack, and stack "
                "them in the agent's sensors."
            )
        remembers = bool(contract.state)
        self.inputs = [*self._sensors, *[_MASKS] * spaces.masked, *[_MEMORY_IN] * remembers]
        self.outputs = [*self._parts, *(f"deterministic_{name}" for name in self._parts)]
        self.outputs += [_MEMORY_OUT] * remembers

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        contract, given = self._contract, dict(zip(self.inputs, tensors, strict=True))
        inputs = {
            leaf.name: given[key] * 255 if leaf.dtype == np.uint8 else given[key]
            for key, leaf in self._sensors.items()
        }
        if _MASKS in given:
            inputs["mask"] = given[_MASKS] > 0.5
        if contract.state:
            memory = given[_MEMORY_IN].flatten(1).split([s.size for s in contract.state], dim=1)
            for spec, part in zip(contract.state, memory, strict=True):
                inputs[spec.name] = part.reshape(-1, *spec.shape)
        rows = tensors[0].shape[0]
        inputs["reward"] = zero = torch.zeros(rows)
        sizes = {UNIFORM: contract.uniform_noise, NORMAL: contract.normal_noise}
        sizes = {name: size for name, size in sizes.items() if size}
        steady = {name: torch.full((rows, size), 0.5) for name, size in sizes.items()}
        likeliest = self._act(inputs | steady | {"exploration": zero})
        # Unity's importer evaluates once whatever depends on constants and shapes alone, random
        # nodes included. So the noise takes its shape from an output of the network.
        column = likeliest[next(iter(self._parts.values()))][:, :1].float()
        noise = {
            name: (torch.rand_like if name == UNIFORM else torch.randn_like)(
                column + torch.ones(1, size)
            )
            for name, size in sizes.items()
        }
        sampled = self._act(
            inputs | noise | {"exploration": zero + self.policy.training_exploration}
        )
        outputs = [each[name] for each in (sampled, likeliest) for name in self._parts.values()]
        if contract.state:
            state = [likeliest[next_name(spec.name)].flatten(1) for spec in contract.state]
            outputs.append(torch.cat(state, dim=1).unsqueeze(1))
        return tuple(outputs)

    def _act(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Gives the policy copies, so that both passes are traced from the same inputs.

        A call such as `float()` returns its own argument, which the tracer from then on takes for
        that call's result. The second pass would so differ from the first, and not be merged.
        """
        return self.policy.act({name: rows.clone() for name, rows in inputs.items()})

    def from_ours(self, inputs: Arrays) -> Arrays:
        """Rollcast's inputs as Unity would give them."""
        theirs = {
            key: inputs[leaf.name] / (255 if leaf.dtype == np.uint8 else 1)
            for key, leaf in self._sensors.items()
        }
        if _MASKS in self.inputs:
            theirs[_MASKS] = inputs["mask"]
        if state := [inputs[spec.name].reshape(-1, 1, spec.size) for spec in self._contract.state]:
            theirs[_MEMORY_IN] = np.concatenate(state, axis=2)
        return {name: rows.astype(np.float32) for name, rows in theirs.items()}

    def check(self, model: bytes) -> None:
        """Tracing records one path through the code, so try other rows."""
        import onnxruntime  # Only now, since `export` has turned its telemetry off.

        inputs = example_inputs(self._contract, rows=3)
        inputs["exploration"] *= 0
        expected = TorchPolicy(self.policy, torch.device("cpu")).act(inputs)
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        for output, name in self._parts.items():
            (actual,) = session.run([f"deterministic_{output}"], self.from_ours(inputs))
            if not np.allclose(actual, expected[name], rtol=1e-3, atol=1e-4):
                raise ExportError(f"the graph's {output} differ from the model's")


def unity_onnx(policy: ActingModule) -> bytes:
    """Raises `ExportError`, or `UsageError` for a policy that Unity cannot feed."""
    if any(isinstance(m, ActorCritic) and m.config.feed_action_reward for m in policy.modules()):
        raise UsageError(
            "Unity gives a model no rewards, and this one takes them. Train without "
            "model.feed_action_reward."
        )
    module = _ForUnity(copy.deepcopy(policy).cpu()).eval()
    try:
        model = _trace(module)
        _merge_twins(model.graph)
        for name, value in _constants(policy.contract).items():
            array = np.array(value, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            kind = onnx.TensorProto.FLOAT
            model.graph.output.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
        model.producer_name = "rollcast"
        content = bytes(model.SerializeToString())
        module.check(content)
    except Exception as error:
        raise ExportError(str(error).strip().split("\n")[0] or type(error).__name__) from error
    return content


def describe_for_unity(graph: onnx.GraphProto) -> Iterator[str]:
    for side, entries in (("input ", graph.input), ("output", graph.output)):
        for entry in entries:
            axes = (axis.dim_param or axis.dim_value for axis in entry.type.tensor_type.shape.dim)
            yield f"  {side} {entry.name}: [{', '.join(map(str, axes))}]"


def _trace(module: _ForUnity) -> onnx.ModelProto:
    example, file = module.from_ours(example_inputs(module.policy.contract, rows=2)), io.BytesIO()
    tensors = tuple(torch.from_numpy(example[name]) for name in module.inputs)
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tensors,
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            input_names=module.inputs,
            output_names=module.outputs,
            dynamic_axes={name: {0: "batch"} for name in module.inputs + module.outputs},
        )
    model = onnx.load_from_string(file.getvalue())
    # The exporter leaves some of the outputs' widths open.
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        results = module(*tensors)
    for output, rows in zip(model.graph.output, results, strict=True):
        tensor_type, shape = output.type.tensor_type, ["batch", *rows.shape[1:]]
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(tensor_type.elem_type, shape))
    return model


def _merge_twins(graph: onnx.GraphProto) -> None:
    """The policy was traced twice, for both kinds of action, but its network should run once."""
    outputs = {output.name for output in graph.output}
    first: dict[tuple[object, ...], list[str]] = {}
    renamed: dict[str, str] = {}
    kept = []
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        key = (node.op_type, *node.input, *(each.SerializeToString() for each in node.attribute))
        if key in first and outputs.isdisjoint(node.output) and "Random" not in node.op_type:
            renamed |= zip(node.output, first[key], strict=True)
        else:
            first.setdefault(key, list(node.output))
            kept.append(copy.deepcopy(node))
    del graph.node[:]
    graph.node.extend(kept)


def _constants(contract: Contract) -> dict[str, object]:
    """Unity's loader reads these to learn what the model is."""
    constants: dict[str, object] = {
        "version_number": [_MODEL_VERSION],
        "memory_size": [sum(spec.size for spec in contract.state)],
    }
    for leaf in contract.spaces.action:
        if branches := leaf.choices():
            constants["discrete_action_output_shape"] = [branches]
        else:
            constants["continuous_action_output_shape"] = [leaf.size]
    return constants
