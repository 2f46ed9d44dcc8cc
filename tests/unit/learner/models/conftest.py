"""A torch with and without its deprecated tracing exporter."""

import pytest
import torch


@pytest.fixture
def no_tracing_exporter(monkeypatch):
    """Takes away the tracer, and the option of `torch.onnx.export` that chooses it."""
    export = torch.onnx.export

    def export_without_tracing(*arguments, **options):
        if "dynamo" in options:
            raise TypeError("export() got an unexpected keyword argument 'dynamo'")
        return export(*arguments, **options)

    monkeypatch.setattr(torch.onnx, "export", export_without_tracing)
    monkeypatch.delattr(torch.jit, "_get_trace_graph", raising=False)


@pytest.fixture(params=["tracing", "torch.export"])
def exporter(request):
    """Runs a test with each of the two exporters, and returns its name."""
    if request.param == "torch.export":
        request.getfixturevalue("no_tracing_exporter")
    return request.param
