"""The `cuda` section of the config."""

from rollcast_learner.core.config.section import Section


class CudaConfig(Section):
    """How a GPU is used. Neither key has an effect on a CPU, or on what a checkpoint holds."""

    graphs: bool = True
    """Replay updates and central inference as CUDA graphs, where the model allows it."""
    bfloat16: bool = True
    """Compute the built-in CNNs in bfloat16, if the GPU has it. The weights stay float32."""
