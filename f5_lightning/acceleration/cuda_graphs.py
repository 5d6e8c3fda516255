"""Replays a function's kernels as one CUDA graph, which avoids the per-kernel launch overhead."""

import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from f5_lightning.acceleration.verification import enable_verified_path

MAX_GRAPHS = 64
MAX_MEMORY_FRACTION = 0.1
# A replay runs the same kernels, but some of them have a nondeterministic reduction order.
TOLERANCE = 0.01
# A process can capture only one graph at a time, and concurrent calls cannot share a graph's buffers.
_LOCK = threading.Lock()


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor

    def replay_graph(self, arguments: tuple[Any, ...]) -> Tensor:
        for buffer, argument in zip(self.inputs, _iterate_tensors(arguments), strict=True):
            buffer.copy_(argument)
        self.graph.replay()
        return self.output.clone()  # any graph in the pool may overwrite it


class CudaGraphRunner:
    """A thread-safe wrapper of `function` that captures one graph for each set of input shapes.

    Its arguments are tensors, constants and tuples of those. Each graph is verified against `function`, and one
    failure disables all graphs. The cache is cleared when it exceeds `MAX_GRAPHS` or `MAX_MEMORY_FRACTION`.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self.function = function
        self.device = device
        self.has_failed = False
        self.graphs: dict[Hashable, _CapturedGraph] = {}
        self._reserved_bytes = 0
        self._max_bytes = MAX_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, *arguments: Any) -> Tensor:
        if self.has_failed or torch.is_grad_enabled():
            return self.function(*arguments)
        # Input buffers created in inference mode cannot be written outside it.
        with _LOCK, torch.cuda.device(self.device), torch.inference_mode(False), torch.no_grad():
            captured_graph = self.graphs.get(_compute_signature(arguments))
            if captured_graph is not None:
                return captured_graph.replay_graph(arguments)
            return self._run_and_capture_graph(arguments)

    def _run_and_capture_graph(self, arguments: tuple[Any, ...]) -> Tensor:
        static_arguments = _clone_tensors(arguments)
        # Libraries select kernels and allocate per-stream workspaces on first use, which is not allowed in a capture.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            expected = self.function(*static_arguments)
        self._stream.synchronize()
        expected = expected.clone()  # into memory of the caller's stream
        if self.has_failed or not expected.isfinite().all():  # a non-finite output cannot verify a graph
            return expected
        if len(self.graphs) >= MAX_GRAPHS or self._reserved_bytes > self._max_bytes:
            self._clear_graphs()
        signature = _compute_signature(arguments)

        def set_enabled(enabled: bool) -> None:
            if enabled:
                self.graphs[signature] = self._capture_graph(static_arguments)
            else:
                self.has_failed = True
                self._clear_graphs()

        def replay_graph() -> list[Tensor]:
            return [self.graphs[signature].replay_graph(arguments)]

        enable_verified_path("CUDA graphs", set_enabled, replay_graph, TOLERANCE, [expected])
        return expected

    def _capture_graph(self, arguments: tuple[Any, ...]) -> _CapturedGraph:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.empty_cache()
        reserved = torch.cuda.memory_reserved()
        # Other threads may use the GPU during the capture.
        capture = torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local")
        with torch.cuda.stream(self._stream), capture:  # restores the current stream if the capture fails
            output = self.function(*arguments)
        inputs = list(_iterate_tensors(arguments))
        self._reserved_bytes += max(0, torch.cuda.memory_reserved() - reserved)
        self._reserved_bytes += sum(tensor.nbytes for tensor in inputs)
        return _CapturedGraph(graph, inputs, output)

    def _clear_graphs(self) -> None:
        """A pool releases its memory only when its last graph is deleted, and cannot be reused."""
        self.graphs.clear()
        self._reserved_bytes = 0
        self._pool = torch.cuda.graph_pool_handle()


def _iterate_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _iterate_tensors(part)


def _compute_signature(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return (value.shape, value.dtype)
    if isinstance(value, tuple):
        return tuple(map(_compute_signature, value))
    return value


def _clone_tensors(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.clone()
    if not isinstance(value, tuple):
        return value
    parts = map(_clone_tensors, value)
    return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
