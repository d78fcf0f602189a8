"""Storage for `torch.distributed.checkpoint` that is checksummed and holds no pickle.

A checkpoint's tensors come in parts, such as `model.safetensors`. A small part that one rank wrote is that one file.
Any other is `model-00001-of-00004.safetensors` and so on, with `model.safetensors.index.json` to say what is where.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from pydantic import TypeAdapter
from torch.distributed import ProcessGroup
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType
from torch.distributed.checkpoint.storage import WriteResult

from pairloom.curation.core.blobs import Blob
from pairloom.trainer.runs.checkpoints import index_name, numbered_name
from pairloom.trainer.runs.chunks import DTYPE_NAMES, DTYPES, FILE_BYTES, Chunk, file_pieces

Write = Callable[[str, Iterable[bytes | memoryview]], Blob]
"""Takes the name of a file of the checkpoint, and its content in pieces."""

warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")


class _Stored(NamedTuple):
    dtype: str
    shape: list[int]
    chunks: list[tuple[str, list[int], list[int]]]
    """The file, the offsets and the sizes of each."""


_INDEX = TypeAdapter(dict[str, _Stored])


def save_chunks(parts: Mapping[str, Sequence[Chunk]], write: Write, group: ProcessGroup | None) -> dict[str, Blob]:
    """Every rank writes its own chunks. The first gets all files by name. A failure of any rank is raised on all."""
    writer = _Writer(write)
    try:
        dcp.save({}, storage_writer=writer, planner=_Planner(parts), process_group=group, no_dist=group is None)
    except dcp.CheckpointException as error:
        raise _cause(error) from None
    return writer.files


def stored_tensors(files: Mapping[str, bytes], part: str) -> dict[str, torch.Tensor]:
    """The shapes and types of a part that has an index, without any values."""
    index = _INDEX.validate_json(files[index_name(part)])
    return {name: torch.empty(each.shape, dtype=DTYPES[each.dtype], device="meta") for name, each in index.items()}


def load_into(files: Mapping[str, bytes], part: str, tensors: dict[str, torch.Tensor]) -> None:
    """For sharded tensors, it reads only the files that hold some of this rank's rows."""
    planner = dcp.DefaultLoadPlanner(flatten_state_dict=False)
    try:
        dcp.load(tensors, storage_reader=_Reader(files, part), planner=planner, no_dist=True)
    except dcp.CheckpointException as error:
        raise _cause(error) from None


def _cause(error: dcp.CheckpointException) -> BaseException:
    return error.failures[min(error.failures)][0]


def _key(name: str, offsets: Any) -> str:
    """A chunk's name inside its file."""
    return f"{name}@{','.join(map(str, offsets))}" if any(offsets) else name


def _part_and_name(index: MetadataIndex) -> tuple[str, str]:
    part, _, name = index.fqn.partition("/")
    return part, name


def _done[T](value: T) -> torch.futures.Future[T]:
    future: torch.futures.Future[T] = torch.futures.Future()
    future.set_result(value)
    return future


def _in_files(items: Sequence[Any]) -> list[list[dcp.WriteItem]]:
    files: list[list[dcp.WriteItem]] = []
    room = -1
    for item in items:
        if (size := item.tensor_data.chunk.sizes.numel() * item.tensor_data.properties.dtype.itemsize) > room:
            files.append([])
            room = FILE_BYTES
        files[-1].append(item)
        room -= size
    return files


class _Planner(dcp.DefaultSavePlanner):
    """The ranks have already shared the chunks out, so that each has copied only those that it writes."""

    def __init__(self, parts: Mapping[str, Sequence[Chunk]]) -> None:
        super().__init__(flatten_state_dict=False, flatten_sharded_tensors=False)
        self._chunks = {
            MetadataIndex(f"{part}/{chunk.name}", chunk.offsets): chunk for part in parts for chunk in parts[part]
        }

    def create_local_plan(self) -> dcp.SavePlan:
        items = []
        for index, chunk in self._chunks.items():
            place = dcp.ChunkStorageMetadata(torch.Size(chunk.offsets), chunk.values.shape)
            data = TensorWriteData(place, TensorProperties(chunk.values.dtype), torch.Size(chunk.shape))
            items.append(dcp.WriteItem(index, WriteItemType.SHARD, tensor_data=data))
        return dcp.SavePlan(items)

    def resolve_data(self, write_item: dcp.WriteItem) -> torch.Tensor:
        return self._chunks[write_item.index].values


class _Writer(dcp.StorageWriter):
    def __init__(self, write: Write) -> None:
        self._write = write
        self.files: dict[str, Blob] = {}

    def prepare_global_plan(self, plans: list[dcp.SavePlan]) -> list[dcp.SavePlan]:
        """Tells each rank which of its chunks go into which file."""
        parts: defaultdict[str, list[tuple[int, list[Any]]]] = defaultdict(list)
        for rank, plan in enumerate(plans):
            kinds = defaultdict(list)
            for item in plan.items:
                # Every rank needs every scalar, and would read all files if each held some.
                kinds[_part_and_name(item.index)[0], len(plans) > 1 and not item.index.offset].append(item)
            for (part, _), items in kinds.items():
                parts[part] += [(rank, file) for file in _in_files(items)]
        assigned: list[dict[str, list[MetadataIndex]]] = [{} for _ in plans]
        for part, files in parts.items():
            is_whole = len(files) == 1 and all(i.tensor_data.chunk.sizes == i.tensor_data.size for i in files[0][1])
            for number, (rank, items) in enumerate(files, 1):
                name = part if is_whole else numbered_name(part, number, len(files))
                assigned[rank][name] = [item.index for item in items]
        return [replace(plan, storage_data=files) for plan, files in zip(plans, assigned, strict=True)]

    def write_data(self, plan: dcp.SavePlan, planner: Any) -> torch.futures.Future[list[WriteResult]]:
        results, values = [], {item.index: planner.resolve_data(item) for item in plan.items}
        for file, indexes in plan.storage_data.items():
            tensors = {_key(_part_and_name(index)[1], index.offset): values[index] for index in indexes}
            blob = self._write(file, file_pieces(tensors))
            results += [WriteResult(index, values[index].nbytes, (file, blob)) for index in indexes]
        return _done(results)

    def finish(self, metadata: dcp.Metadata, results: list[list[WriteResult]]) -> None:
        places = {result.index: result.storage_data for own in results for result in own}
        self.files = dict(places.values())
        indexes: defaultdict[str, dict[str, _Stored]] = defaultdict(dict)
        for path, tensor in metadata.state_dict_metadata.items():
            assert isinstance(tensor, dcp.TensorStorageMetadata)
            part, name = _part_and_name(MetadataIndex(path))
            chunks = [
                (places[MetadataIndex(path, chunk.offsets)][0], list(chunk.offsets), list(chunk.sizes))
                for chunk in tensor.chunks
            ]
            indexes[part][name] = _Stored(DTYPE_NAMES[tensor.properties.dtype], list(tensor.size), chunks)
        for part in sorted(indexes.keys() - self.files.keys()):
            self.files[index_name(part)] = self._write(index_name(part), [_INDEX.dump_json(indexes[part])])

    def prepare_local_plan(self, plan: dcp.SavePlan) -> dcp.SavePlan:
        return plan

    def reset(self, checkpoint_id: Any = None) -> None: ...

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None: ...

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False


class _Reader(dcp.StorageReader):
    def __init__(self, files: Mapping[str, bytes], part: str) -> None:
        self._files, self._index = files, _INDEX.validate_json(files[index_name(part)])

    def read_metadata(self, *args: Any, **kwargs: Any) -> dcp.Metadata:
        tensors: dict[str, Any] = {}
        for name, (dtype, shape, places) in self._index.items():
            chunks = [dcp.ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)) for _, offsets, sizes in places]
            tensors[name] = dcp.TensorStorageMetadata(TensorProperties(DTYPES[dtype]), torch.Size(shape), chunks)
        return dcp.Metadata(tensors)

    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> torch.futures.Future[None]:
        places = {
            MetadataIndex(name, offsets): file for name, each in self._index.items() for file, offsets, _ in each.chunks
        }
        wanted = defaultdict(list)
        for item in plan.items:
            wanted[places[item.storage_index]].append(item)
        for file, items in wanted.items():
            chunks = safetensors.torch.load(self._files[file])
            for item in items:
                chunk = chunks[_key(item.storage_index.fqn, item.storage_index.offset)]
                place = (slice(at, at + size) for at, size in zip(item.storage_offsets, item.lengths, strict=True))
                planner.commit_tensor(item, planner.resolve_tensor(item).copy_(chunk[tuple(place)]))
        return _done(None)

    def prepare_local_plan(self, plan: dcp.LoadPlan) -> dcp.LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[dcp.LoadPlan]) -> list[dcp.LoadPlan]:
        return plans

    def reset(self, checkpoint_id: Any = None) -> None: ...

    def set_up_storage_reader(
        self, metadata: dcp.Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None: ...

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False
