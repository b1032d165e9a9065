"""Runs a vision tower on ONNX Runtime and OpenVINO, each configured for throughput on a CPU."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from embeddings.runtime.device import has_bf16
from embeddings.runtime.threads import count_process_cores

os.environ["CI"] = "true"  # turns OpenVINO's and NNCF's telemetry off

Infer = Callable[[np.ndarray], np.ndarray]  # embeds one batch on one core; thread-safe


class Runtime(NamedTuple):
    library: str
    precision: str


RUNTIMES = [
    Runtime("ONNX Runtime", "fp32"),
    Runtime("OpenVINO", "fp32"),
    Runtime("OpenVINO", "bf16"),  # its default, where the CPU has the instructions
    Runtime("ONNX Runtime", "int8"),
    Runtime("OpenVINO", "int8"),
]


def load_runtime(runtime: Runtime, model: nn.Module, batches: list[np.ndarray], directory: Path) -> Infer | None:
    """Convert `model` and return its inference function, or None if this CPU lacks the precision.

    Args:
        runtime: The library and precision.
        model: A vision tower.
        batches: Sample inputs [n, 3, height, width], which set the input shape and calibrate int8.
        directory: Where converted models are cached.
    """
    directory.mkdir(parents=True, exist_ok=True)
    loader = _load_onnx_runtime if runtime.library == "ONNX Runtime" else _load_openvino
    return loader(runtime.precision, model, batches, directory)


def _export_onnx(model: nn.Module, batches: list[np.ndarray], directory: Path) -> Path:
    """Return the model's fp32 ONNX file, which both runtimes start from."""
    path = directory / "fp32.onnx"
    if not path.exists():
        torch.onnx.export(model, (torch.from_numpy(batches[0]),), path, input_names=["pixels"], dynamo=False)
    return path


def _load_onnx_runtime(precision: str, model: nn.Module, batches: list[np.ndarray], directory: Path) -> Infer:
    """int8 uses dynamic quantisation, which ONNX Runtime recommends for transformers."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    fp32, path = _export_onnx(model, batches, directory), directory / f"{precision}.onnx"
    if not path.exists():
        quantize_dynamic(fp32, path, op_types_to_quantize=["MatMul", "Gemm"], per_channel=True, reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def _load_openvino(precision: str, model: nn.Module, batches: list[np.ndarray], directory: Path) -> Infer | None:
    """int8 uses static quantisation, with NNCF's recipe for transformers."""
    import openvino

    core, bf16 = openvino.Core(), has_bf16(torch.device("cpu"))
    if precision == "bf16" and not bf16:
        return None
    fp32 = directory / "fp32.xml"
    path = directory / "int8.xml" if precision == "int8" else fp32
    if not fp32.exists():
        converted = openvino.convert_model(_export_onnx(model, batches, directory))
        openvino.save_model(converted, fp32, compress_to_fp16=False)
    if not path.exists():
        import nncf

        recipe = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(batches)}
        quantised = nncf.quantize(core.read_model(fp32), nncf.Dataset(batches), **recipe)
        openvino.save_model(quantised, path, compress_to_fp16=False)
    config = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": str(count_process_cores())}
    if precision == "fp32" or not bf16:
        config["INFERENCE_PRECISION_HINT"] = "f32"
    compiled = core.compile_model(path, "CPU", config)
    thread_state = threading.local()

    def run_inference(pixels: np.ndarray) -> np.ndarray:
        if not hasattr(thread_state, "request"):
            thread_state.request = compiled.create_infer_request()
        return thread_state.request.infer(pixels, share_inputs=True)[0]

    return run_inference
