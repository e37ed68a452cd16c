"""A bundle whose arrays are mapped from an unlinked temporary file, so that all workers share one copy of them."""

import mmap
import os
import pickle
import tempfile
import weakref
from dataclasses import dataclass
from typing import NamedTuple, Self

from mmr_dist.bundle.loaded import Bundle

_ALIGNMENT = 64  # bytes: a cache line


class FileLayout(NamedTuple):
    pickled_bundle: bytes  # without the arrays' buffers
    buffer_ranges: list[slice]


@dataclass(frozen=True, repr=False, eq=False)
class SharedBundle(Bundle):
    file_descriptor: int
    layout: FileLayout

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        buffers: list[pickle.PickleBuffer] = []
        layout = FileLayout(pickle.dumps(bundle, protocol=5, buffer_callback=buffers.append), [])
        with tempfile.TemporaryFile(prefix="mmr-bundle-") as file:
            for buffer in buffers:
                start = file.tell()
                layout.buffer_ranges.append(slice(start, start + file.write(buffer.raw())))
                file.write(bytes(_ALIGNMENT - file.tell() % _ALIGNMENT))
            file.flush()
            return cls.from_file(os.dup(file.fileno()), layout)

    @classmethod
    def from_file(cls, file_descriptor: int, layout: FileLayout) -> Self:
        """Takes ownership of `file_descriptor`. `layout` must come from `from_bundle`: it is unpickled."""
        # Copy-on-write keeps the arrays writable. Numba would compile every kernel again for read-only ones.
        content = memoryview(mmap.mmap(file_descriptor, 0, access=mmap.ACCESS_COPY))
        bundle = pickle.loads(layout.pickled_bundle, buffers=[content[span] for span in layout.buffer_ranges])
        shared = cls(bundle.manifest, bundle.model, bundle.uri, file_descriptor, layout)
        weakref.finalize(shared, os.close, file_descriptor)
        return shared
