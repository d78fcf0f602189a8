"""The one place that knows about CPU, CUDA and XLA."""

import ctypes
import importlib.util
import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from pairloom.curation.core.errors import UsageError

# For mallopt: when to give memory back, how much to keep at hand, and from which size to map it afresh.
_GLIBC_LIMITS = {-1: 1 << 30, -2: 128 << 20, -3: 32 << 20}
# That of a v5e chip. Under SPMD, torch_xla does not say what a chip has.
_LEAST_TPU_BYTES = 16 * 10**9
# The caps on oneDNN's instructions that leave it no bfloat16.
_WITHOUT_BFLOAT16 = re.compile(r"SSE41|AVX|AVX2.*|AVX512_CORE(_VNNI)?")
# Values in one layer's input. On a CPU, batches of this size stay in its cache.
_BATCH_VALUES = {"cpu": 400_000, "cuda": 40_000_000, "xla": 40_000_000}


def available_kind(kind: str) -> str:
    """Turns the `device` setting into cpu, cuda or xla."""
    if kind == "auto":
        if os.environ.get("PJRT_DEVICE") == "TPU":
            return available_kind("xla")
        return "cuda" if torch.cuda.is_available() else "cpu"
    if kind == "cuda" and not torch.cuda.is_available():
        raise UsageError("device=cuda, but torch finds no GPU here")
    if kind == "xla" and not importlib.util.find_spec("torch_xla"):
        raise UsageError("device=xla needs torch_xla: install pairloom with its `xla` extra, on Python 3.13")
    return kind


class Device:
    def __init__(self, kind: str = "auto") -> None:
        self.kind = available_kind(kind)
        self._xla = _start_xla() if self.kind == "xla" else None
        self.torch = self._xla.device() if self._xla else torch.device(self.kind)
        self._mesh = _data_mesh() if self._xla else None

    @property
    def gains_from_bfloat16(self) -> bool:
        """Without hardware for it, bfloat16 is slower than float32."""
        if self.kind == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        if self._xla:
            return self._xla.runtime.device_type() == "TPU"
        cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
        is_capped = torch.backends.cpu.get_cpu_capability() != "AVX512" or _WITHOUT_BFLOAT16.fullmatch(cap)
        return torch.cpu._is_avx512_bf16_supported() and not is_capped

    @property
    def has_avx2(self) -> bool:
        """On such a CPU, oneDNN's int8 and packed products are fast."""
        return self.kind == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")

    def float_precision(self, setting: str = "auto") -> str:
        """Turns `auto` into the faster of bfloat16 and float32."""
        return setting if setting != "auto" else "bfloat16" if self.gains_from_bfloat16 else "float32"

    def batch_size(self, values_each: int) -> int:
        """For a frozen transformer, whose layers take so many values for each input."""
        return max(1, _BATCH_VALUES[self.kind] // values_each)

    @property
    def batch_multiple(self) -> int:
        """This process's rows of a batch are split evenly over this many devices."""
        return self._xla.runtime.addressable_runtime_device_count() if self._xla else 1

    @property
    def hosts(self) -> int:
        """On XLA, so many processes run one program together, whose tensors have the rows of them all."""
        return self._mesh.size() // self.batch_multiple if self._mesh else 1

    @property
    def optimizer_options(self) -> dict[str, bool]:
        """XLA compiles again when a Python number, such as Adam's bias correction, reaches 1: it gets tensors."""
        return {"capturable": True} if self._xla else {"fused": True}

    @property
    def memory(self) -> int:
        """The bytes that one device has. A host keeps a quarter of its own for all else that it runs."""
        if self.kind == "cuda":
            return torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
        if self._xla and self._xla.runtime.device_type() == "TPU":
            return _LEAST_TPU_BYTES
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        with suppress(OSError, ValueError):
            total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
        return total * 3 // 4 // self.batch_multiple

    def beside_step(self) -> AbstractContextManager[Any]:
        """For another thread's copies to the host. They see all work up to this call, and are done when it is left."""
        return (
            _side_stream(torch.cuda.current_stream().record_event(), torch.cuda.current_device())
            if self.kind == "cuda"
            else nullcontext()
        )

    def keep_freed_memory(self) -> None:
        """glibc returns each step's activations to the system, and getting them back takes a tenth of a CPU's time."""
        if self.kind == "cpu" and platform.libc_ver()[0] == "glibc":
            for option, value in _GLIBC_LIMITS.items():
                ctypes.CDLL(None).mallopt(option, value)

    def scalar(self, value: float) -> float | torch.Tensor:
        return torch.tensor(value).to(self.torch) if self._xla else value

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        return torch.autocast(self.kind, torch.bfloat16, enabled=precision == "bfloat16")

    def recomputed(self, layer: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
        """Calls the layer without keeping its activations, and again for its gradient."""
        if not (torch.is_grad_enabled() and arguments[0].requires_grad):
            return layer(*arguments)
        if not self._xla:
            return checkpoint(layer, *arguments, use_reentrant=False, preserve_rng_state=False)
        # XLA would merge torch's two passes into one again.
        from torch_xla.utils.checkpoint import checkpoint as xla_checkpoint

        return xla_checkpoint(layer, *arguments, preserve_rng_state=False)

    def put_batch(self, tensor: torch.Tensor) -> torch.Tensor:
        """Takes this host's rows, and puts them on this host's devices."""
        if not self._mesh:
            return tensor.to(self.torch, non_blocking=self.kind == "cuda")
        from torch_xla.core import xla_model
        from torch_xla.distributed import spmd

        sharding = spmd.ShardingSpec(self._mesh, _by_rows(tensor), minibatch=True)
        return xla_model.send_cpu_data_to_device(tensor.contiguous(), self.torch, sharding)[0]

    def spread_rows(self, tensor: torch.Tensor) -> None:
        """Leaves each XLA device with its share of a parameter's rows, if they divide evenly."""
        if self._mesh and tensor.dim() > 1 and len(tensor) % self._mesh.size() == 0:
            from torch_xla.distributed import spmd

            spmd.mark_sharding(tensor, self._mesh, _by_rows(tensor))

    def end_step(self) -> None:
        """XLA runs the graph traced so far; the others have been running it all along."""
        if self._xla:
            self._xla.sync()

    def compilations(self) -> int:
        if not self._xla:
            return 0
        from torch_xla.debug import metrics

        compile_times = metrics.metric_data("CompileTime")
        return compile_times[0] if compile_times else 0


@contextmanager
def _side_stream(ready: Any, gpu: int) -> Iterator[None]:
    with torch.cuda.device(gpu), torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_event(ready)
        yield
        stream.synchronize()


def on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Puts XLA's shards together on the host. `cpu()` would compile a graph for that, each time anew."""
    if tensor.device.type != "xla" or (shards := xla_shards(tensor)) is None:
        return tensor.detach().cpu()
    assert sum(values.numel() for _, values in shards) == tensor.numel(), "other hosts hold a part of it"
    whole = torch.empty(tensor.shape, dtype=tensor.dtype)
    for offsets, values in shards:
        whole[tuple(slice(at, at + size) for at, size in zip(offsets, values.shape, strict=True))] = values
    return whole


def xla_shards(tensor: torch.Tensor) -> list[tuple[tuple[int, ...], torch.Tensor]] | None:
    """The offsets and a copy of each shard on this host's devices. None if every device has all of the tensor."""
    import torch_xla
    from torch_xla.core import xla_model
    from torch_xla.distributed import spmd

    torch_xla.sync()
    xla_model.wait_device_ops()
    sharded = spmd.wrap_if_sharded(tensor.detach())
    if not isinstance(sharded, spmd.XLAShardedTensor) or "devices=" not in sharded.sharding_spec:
        return None
    firsts = (shard for shard in sharded.local_shards if shard.replica_id == 0)
    return [(tuple(span.start for span in shard.indices), shard.unpadded_data) for shard in firsts]


def _start_xla() -> Any:
    """Must come before the process's first backward pass."""
    if os.environ.setdefault("PJRT_DEVICE", "CPU") != "TPU":
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    import torch_xla
    import torch_xla.runtime

    torch_xla.runtime.use_spmd()
    return torch_xla


def _by_rows(tensor: torch.Tensor) -> tuple[str | None, ...]:
    return "data", *[None] * (tensor.dim() - 1)


def _data_mesh() -> Any:
    from torch_xla import runtime
    from torch_xla.distributed import spmd

    count = runtime.global_runtime_device_count()
    return spmd.Mesh(list(range(count)), (count,), ("data",)) if count > 1 else None
