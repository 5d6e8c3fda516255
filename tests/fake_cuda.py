"""A fake GPU. Its tensors report the device `cuda:0`, and the CPU computes their values.

The product's GPU code therefore runs: mixing devices raises as on a GPU, every host-device synchronization is
counted, and a CUDA graph replays the captured operators on the captured memory. It does not test real kernels,
streams or speed. `install_patches` patches torch irreversibly, so it needs a separate process.
"""

from collections import Counter
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import torch
from flash_on_cpu import emulate_flash_attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from f5_lightning.acceleration import devices

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
COPY_OPERATORS = (aten._to_copy, aten.copy_)
INDEX_OPERATORS = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# Their lengths may be on the host, and CUDA's kernels synchronize to upload them.
CTC_OPERATORS = (aten._ctc_loss, aten._ctc_loss_backward)
HOST_READ_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class FakeGpu:
    def __init__(self):
        self.name = "NVIDIA H100 80GB HBM3"
        self.capability = (9, 0)
        self.total_memory = 80 * 2**30
        self.launch_counts = Counter()
        """The number of calls of each operator, excluding views. A graph replay counts as one launch."""
        self.sync_counts = Counter()
        self.captured_calls = None

    def record_sync(self, reason):
        if self.captured_calls is not None:
            raise RuntimeError(f"operation not permitted when stream is capturing: {reason}")
        self.sync_counts[reason] += 1


fake_gpu = FakeGpu()
_patch_stack = ExitStack()


class FakeCudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, content):
        layout = {"strides": content.stride(), "storage_offset": content.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, content.shape, dtype=content.dtype, device=CUDA, dispatch_device=True, **layout
        )
        tensor.content = content
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch_operator(operator, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f"FakeCudaTensor({self.content})"


class _FakeCudaMode(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _dispatch_operator(operator, args, kwargs or {})


def _get_reported_device():
    """Autograd would query the driver for a CUDA gradient's stream, so the backward pass sees the meta device."""
    is_in_backward = torch._C._current_graph_task_id() != -1
    return torch.device("meta") if is_in_backward else CUDA


def _dispatch_operator(operator, args, kwargs):
    if operator is torch.ops.prim.device.default:
        return _get_reported_device()
    tensors = [tensor for tensor in tree_leaves((args, kwargs)) if isinstance(tensor, torch.Tensor)]
    device_tensors = [tensor for tensor in tensors if isinstance(tensor, FakeCudaTensor)]
    device = kwargs.get("device")
    is_output_on_device = (
        bool(device_tensors) if device is None else device.type in ("cuda", _get_reported_device().type)
    )
    if not (device_tensors or is_output_on_device):
        return operator(*args, **kwargs)
    if operator.overloadpacket.__name__ in ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"):
        return False
    if operator.overloadpacket is aten.copy_:
        is_output_on_device = isinstance(args[0], FakeCudaTensor)
    if not operator.is_view and _is_composite(operator):  # these are undecomposed only in inference mode
        with _FakeCudaMode():
            return operator.decompose(*args, **kwargs)
    _check_operator(operator, args, kwargs, tensors, is_output_on_device)

    if device is not None:
        kwargs = kwargs | {"device": torch.device("cpu")}
    args, kwargs = tree_map_only(FakeCudaTensor, lambda tensor: tensor.content, (args, kwargs))
    with torch.autocast("cpu", enabled=False), torch.no_grad():
        result = operator(*args, **kwargs)
    if fake_gpu.captured_calls is not None:
        fake_gpu.captured_calls.append((operator, args, kwargs, result))
    elif not operator.is_view:
        fake_gpu.launch_counts[operator.overloadpacket.__name__] += 1
    if not is_output_on_device:
        return result
    mutated = {id(tensor.content): tensor for tensor in device_tensors} if operator._schema.is_mutable else {}
    return tree_map_only(
        torch.Tensor, lambda tensor: mutated[id(tensor)] if id(tensor) in mutated else FakeCudaTensor(tensor), result
    )


def _is_composite(operator):
    return operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


def _check_operator(operator, args, kwargs, tensors, is_output_on_device):
    packet = operator.overloadpacket
    host_tensors = [tensor for tensor in tensors if not isinstance(tensor, FakeCudaTensor)]
    if packet in COPY_OPERATORS:
        is_blocking = not (kwargs.get("non_blocking") or args[2:] == (True,))
        if not is_output_on_device:
            fake_gpu.record_sync("read")
        elif host_tensors and (is_blocking or fake_gpu.captured_calls is not None):
            fake_gpu.record_sync("upload")
    elif packet in CTC_OPERATORS:
        fake_gpu.record_sync("ctc")
    elif packet in INDEX_OPERATORS and isinstance(args[0], FakeCudaTensor):
        indices = [index for index in args[1] if index is not None]
        if any(index.dtype == torch.bool for index in indices):
            fake_gpu.record_sync("read")
        if any(not isinstance(index, FakeCudaTensor) for index in indices):
            fake_gpu.record_sync("upload")
    elif any(tensor.ndim for tensor in host_tensors) and not packet.__name__.endswith("_like"):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} got cuda:0 and cpu")
    elif HOST_READ_TAGS & set(operator.tags):
        fake_gpu.record_sync("read")


class FakeGraph:
    def capture_begin(self, *pool, **_):
        assert fake_gpu.captured_calls is None
        self.captured_calls = fake_gpu.captured_calls = []

    def capture_end(self):
        fake_gpu.captured_calls = None
        for _, args, kwargs, result in self.captured_calls:  # a real capture computes nothing
            for _, tensor in _find_new_tensors(args, kwargs, result):
                tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 0)

    def replay(self):
        fake_gpu.launch_counts["graph"] += 1
        for operator, args, kwargs, recorded in self.captured_calls:
            results = tree_leaves(operator(*args, **kwargs))
            for index, tensor in _find_new_tensors(args, kwargs, recorded):
                tensor.copy_(results[index])


def _find_new_tensors(args, kwargs, result):
    input_pointers = {
        leaf.untyped_storage().data_ptr() for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)
    }
    for index, leaf in enumerate(tree_leaves(result)):
        if isinstance(leaf, torch.Tensor) and leaf.untyped_storage().data_ptr() not in input_pointers:
            yield index, leaf


class FakeStream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        assert isinstance(other, FakeStream)

    def synchronize(self):
        fake_gpu.record_sync("synchronize")


def install_patches():
    # Autograd would query the driver for streams, unless another backend is registered as the accelerator.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("nothing")
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_overwrite_module_params_on_conversion(True)

    def get_device_properties(device=None):
        major, minor = fake_gpu.capability
        return SimpleNamespace(name=fake_gpu.name, major=major, minor=minor, total_memory=fake_gpu.total_memory)

    replacements = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_properties": get_device_properties,
        "is_bf16_supported": lambda including_emulation=True: fake_gpu.capability[0] >= 8,
        "is_current_stream_capturing": lambda: fake_gpu.captured_calls is not None,
        "synchronize": lambda device=None: fake_gpu.record_sync("synchronize"),
        "current_stream": FakeStream,
        "Stream": FakeStream,
        "CUDAGraph": FakeGraph,
        "stream": nullcontext,
        "device": nullcontext,
        "graph_pool_handle": lambda: (0, 1),
        "get_rng_state_all": list,
        "memory_reserved": lambda device=None: 0,
        "max_memory_allocated": lambda device=None: 0,
    }
    for name in ("_lazy_init", "set_device", "empty_cache", "set_rng_state_all"):
        replacements[name] = lambda *_: None
    for name, replacement in replacements.items():
        setattr(torch.cuda, name, replacement)
    for name in ("_host_emptyCache", "_cuda_clearCublasWorkspaces"):
        setattr(torch._C, name, lambda: None)
    torch.accelerator.is_available = lambda: False  # so loaders pin no memory

    devices.find_spec = lambda name: None  # Triton needs a real driver
    torch.backends.cuda.enable_cudnn_sdp(False)  # only the flash kernel is emulated
    _patch_stack.enter_context(emulate_flash_attention())
    _patch_stack.enter_context(torch.autograd.set_multithreading_enabled(False))
    _patch_stack.enter_context(_FakeCudaMode())
