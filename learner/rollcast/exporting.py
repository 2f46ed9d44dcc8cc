"""Writes a trained policy as one ONNX file."""

import os
from pathlib import Path

import onnx

from rollcast_common.errors import RollcastError, UsageError
from rollcast_learner.app.trained import Trained
from rollcast_learner.core.config.arguments import without_arguments
from rollcast_learner.models.export.acting_graph import standalone_onnx
from rollcast_learner.models.export.converter import ExportError
from rollcast_learner.models.export.unity import unity_onnx
from rollcast_learner.storage.files import write_atomically


def write_onnx(
    trained: Trained, path: str | os.PathLike[str], stochastic: bool, unity: bool
) -> str:
    """Returns a description of the file's inputs and outputs."""
    module = trained.module
    about = {
        "spaces": module.acting_spaces(module.contract.spaces).to_json(),
        "env": without_arguments(trained.config.env.model_dump(mode="json")),
        "steps": trained.steps,
    }
    try:
        content = unity_onnx(module) if unity else standalone_onnx(module, stochastic, about)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), content)
    except ExportError as error:
        raise RollcastError(f"The model does not export to ONNX: {error}") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None

    graph = onnx.load_from_string(content).graph
    lines = [f"Wrote {path}, the policy of step {trained.steps:,}."]
    specs = {spec.name: spec for spec in module.contract.inputs + module.contract.outputs}
    for side, entries in (("input ", graph.input), ("output", graph.output)):
        for entry in entries:
            if unity:
                dims = entry.type.tensor_type.shape.dim
                dtype, shape = "", [dim.dim_param or dim.dim_value for dim in dims]
            else:
                dtype, shape = specs[entry.name].dtype.name, ["rows", *specs[entry.name].shape]
            lines.append(f"  {side} {entry.name}: {dtype}[{', '.join(map(str, shape))}]")
    return "\n".join(lines)
