"""Shared code of the logo benchmarks: labelled images of a directory, and training on a subset of its makes."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmr_dist.cluster.runner import TaskRunner, open_local_runner
from mmr_dist.data.images import read_image
from mmr_dist.data.reading import read_dataset
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.stages.logo.crops import LogoSample
from mmr_dist.stages.logo.fit import create_extractors


@contextmanager
def open_empty_run(workers: int) -> Iterator[TaskRunner]:
    with tempfile.TemporaryDirectory() as home, open_local_runner(home, workers) as run:
        yield run


def read_labelled_images(directory: Path) -> tuple[list[np.ndarray], np.ndarray]:
    samples = read_dataset(directory).samples
    return [read_image(sample.uri) for sample in samples], np.array([sample.label for sample in samples])


def ingest_logos(
    run: TaskRunner, directory: Path, settings: LogoSettings, makes: Collection[str] | None = None
) -> tuple[list[LogoSample], np.ndarray]:
    """Return the logos and their groups, of `makes` or of all."""
    dataset = read_dataset(directory)
    dataset = replace(dataset, samples=tuple(s for s in dataset.samples if not makes or s.label in makes))
    (data,) = ingest_training_sets(run, dataset, None, create_extractors(settings))
    return [LogoSample(image, 0, str(image.sample.label)) for image in data.images], data.groups
