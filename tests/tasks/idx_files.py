import gzip
import struct

import numpy as np

from gtpd.tasks.idx import FILES


def idx_bytes(array):
    return (
        struct.pack(f">{1 + array.ndim}I", 0x0800 + array.ndim, *array.shape)
        + array.astype(np.uint8).tobytes()
    )


def write_dataset(folder, rows=60):
    """Tiny images in MNIST's format, whose brightest pixel gives the label."""
    labels = np.arange(rows) % 10
    images = 255 * np.eye(12)[labels].reshape(rows, 3, 4)
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in zip(FILES, (images, labels) * 2, strict=True):
        (folder / f"{name}.gz").write_bytes(gzip.compress(idx_bytes(array)))
    return folder
