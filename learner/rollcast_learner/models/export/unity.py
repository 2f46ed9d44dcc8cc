"""Exports a policy as the ONNX file that Unity's ML-Agents package runs."""

import copy
from collections.abc import Mapping

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rollcast_common.data.contract import NORMAL, UNIFORM, Contract, next_name
from rollcast_common.data.spaces import Arrays, child_name
from rollcast_common.envs.unity import CONTINUOUS, DISCRETE, sensor_key
from rollcast_common.errors import UsageError
from rollcast_learner.models.acting import ActingModule, TorchPolicy, example_inputs
from rollcast_learner.models.export.converter import check_outputs, exporting, to_onnx
from rollcast_learner.models.preprocessing import Preprocessor

_OPSET = 9
_NEWEST_OPSET = 15  # Unity's inference package reads none after this.
_MODEL_VERSION = 3
_MASKS, _MEMORY_IN, _MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"


class _UnityPolicy(nn.Module):
    """Wraps a policy for Unity, which feeds only floats, one vector of memory, and no noise."""

    def __init__(self, policy: ActingModule) -> None:
        super().__init__()
        self.policy = policy
        contract = self._contract = policy.contract
        spaces = contract.spaces.without_critic()
        names = [leaf.name for leaf in spaces.action]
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
        self.outputs = [*self._parts, *(f"deterministic_{name}" for name in self._parts)]
        self.outputs += [_MEMORY_OUT] * bool(contract.state)

    def act(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        contract = self._contract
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
        rows = given[sensor_key(0)].shape[0]
        inputs["reward"] = zero = torch.zeros(rows)
        sizes = {UNIFORM: contract.uniform_noise, NORMAL: contract.normal_noise}
        sizes = {name: size for name, size in sizes.items() if size}
        steady = {name: torch.full((rows, size), 0.5) for name, size in sizes.items()}
        likeliest = self._act(inputs | steady | {"exploration": zero})
        # Unity's importer evaluates once whatever depends on constants and shapes alone, random
        # nodes included. So the noise takes its shape from an output of the network.
        column = likeliest[next(iter(self._parts.values()))][:, :1].float()
        draw = {UNIFORM: torch.rand_like, NORMAL: torch.randn_like}
        noise = {name: draw[name](column + torch.ones(1, size)) for name, size in sizes.items()}
        exploration = zero + self.policy.training_exploration
        sampled = self._act(inputs | noise | {"exploration": exploration})
        outputs = [each[name] for each in (sampled, likeliest) for name in self._parts.values()]
        if contract.state:
            state = [likeliest[next_name(spec.name)].flatten(1) for spec in contract.state]
            outputs.append(torch.cat(state, dim=1).unsqueeze(1))
        return dict(zip(self.outputs, outputs, strict=True))

    def _act(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Gives the policy copies, so that both passes are traced from the same inputs.

        A call such as `float()` returns its own argument, which the tracer from then on takes for
        that call's result. The second pass would so differ from the first, and not be merged.
        """
        return self.policy.act({name: rows.clone() for name, rows in inputs.items()})

    def unity_inputs(self, inputs: Arrays) -> Arrays:
        """Converts the policy's own inputs to those that Unity would give."""
        converted = {
            key: inputs[leaf.name] / (255 if leaf.dtype == np.uint8 else 1)
            for key, leaf in self._sensors.items()
        }
        if "mask" in inputs:
            converted[_MASKS] = inputs["mask"]
        if state := [inputs[spec.name].reshape(-1, 1, spec.size) for spec in self._contract.state]:
            converted[_MEMORY_IN] = np.concatenate(state, axis=2)
        return {name: rows.astype(np.float32) for name, rows in converted.items()}

    def check(self, model: bytes) -> None:
        """Tries the file on other rows, since a graph records one path through the code."""
        import onnxruntime  # Only now, since `onnx_runner` first turns its telemetry off.

        inputs = example_inputs(self._contract, rows=3)
        inputs["exploration"] *= 0
        expected = TorchPolicy(self.policy).act(inputs)
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        names = [f"deterministic_{output}" for output in self._parts]
        actual = session.run(names, self.unity_inputs(inputs))
        check_outputs(dict(zip(self._parts.values(), actual, strict=True)), expected)


def unity_onnx(policy: ActingModule) -> bytes:
    """Returns the file. Raises `ExportError`, or `UsageError` if Unity cannot feed the policy."""
    if any(isinstance(m, Preprocessor) and m.config.feed_action_reward for m in policy.modules()):
        raise UsageError(
            "Unity gives a model no rewards, and this one takes them. Train without "
            "model.feed_action_reward."
        )
    module = _UnityPolicy(copy.deepcopy(policy).cpu()).eval()
    with exporting():
        model = _convert(module)
        _merge_duplicates(model.graph)
        for name, value in _constants(policy.contract).items():
            array = np.array(value, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            kind = onnx.TensorProto.FLOAT
            model.graph.output.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
        model.producer_name = "rollcast"
        content = bytes(model.SerializeToString())
        module.check(content)
    return content


def _convert(module: _UnityPolicy) -> onnx.ModelProto:
    example = module.unity_inputs(example_inputs(module.policy.contract, rows=2))
    model = to_onnx(module, example, module.outputs, "batch", _OPSET, weights=True)
    if model.opset_import[0].version > _NEWEST_OPSET:
        # Only a torch without the tracing exporter gets here. It needs onnx 1.24 for this.
        model = onnx.version_converter.convert_version(model, _NEWEST_OPSET)
    # The exporter leaves some of the outputs' widths open.
    with torch.no_grad():
        results = module.act({name: torch.from_numpy(rows) for name, rows in example.items()})
    for output in model.graph.output:
        kind, shape = output.type.tensor_type.elem_type, ["batch", *results[output.name].shape[1:]]
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shape))
    return model


def _merge_duplicates(graph: onnx.GraphProto) -> None:
    """Makes the network run once, though it was recorded for the sampled and the best action."""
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
    """Returns the outputs from which Unity's loader learns what kind of model it has."""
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
