"""The inputs of a run that are resolved before a cluster starts: the settings and the fixed list of files."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mmr_dist.bundle.format import StoredBundle
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind, get_trainer
from mmr_dist.core.settings import Settings, flatten_mapping
from mmr_dist.core.storage import Directory, get_home_directory
from mmr_dist.data.dataset import Dataset
from mmr_dist.data.labels import relabel_by_make
from mmr_dist.data.names.label_map import LabelMapRow, normalize_labels
from mmr_dist.data.reading import has_plate_setting, read_dataset, read_images, read_test_split
from mmr_dist.evaluation.predictions import check_has_objects, check_layout, relabel_test_data
from mmr_dist.pipelines.job import Job
from mmr_dist.stages.pruning import get_store_directory
from mmr_dist.store import leases

_CHECKPOINT_FILES = ("model.safetensors", "config.json")


@dataclass(frozen=True, eq=False)
class RunInputs:
    job: Job
    settings: Settings
    data: Dataset
    backgrounds: Dataset | None
    test: Dataset | None
    label_map: tuple[LabelMapRow, ...]  # of the `label_map` setting; already applied to `data`, but not to `test`
    checkpoint_hashes: list[str]  # of the files that the `embedding.weights` setting refers to

    @property
    def label(self) -> str | None:
        """The label of the boxes that a detector learns, or None for all boxes."""
        return getattr(self.settings, "label", None)

    @property
    def registry(self) -> Registry:
        return Registry(self.job.home)

    @property
    def store(self) -> Directory:
        return get_store_directory(get_home_directory(self.job.home), self.job.name)

    def open_latest_bundle(self) -> StoredBundle | None:
        """Return the newest version, or None if it is missing or corrupt, so that a replacement can be trained."""
        version = self.registry.get_latest_version(self.job.name)
        with suppress(InputError):
            return self.registry.open(self.job.name, version) if version else None
        return None


def prepare_inputs(job: Job) -> RunInputs:
    settings = job.resolve_settings()
    data = read_dataset(job.data, columns=job.columns, prefer_plates=has_plate_setting(settings.model_dump()))
    if data.boxes_are_plates and not get_kind(job.kind).is_detection:
        settings = _resolve_plate_settings(job)
    data = relabel_by_make(data) if get_kind(job.kind).labels_are_makes else data
    label_map = job.read_label_map()
    data = normalize_labels(data, label_map)
    renames = {row.name: row.label for row in label_map if row.name != row.label}
    if renames and get_kind(job.kind).verifies:  # claims come from the same register as the labels
        registrations = (*(getattr(settings, "registrations", None) or ()), *renames.items())
        settings = settings.model_copy(update={"registrations": registrations})
    get_trainer(job.kind).check_dataset(data, settings)
    test: Dataset | None
    if job.test:
        test = read_dataset(job.test, split="test", columns=job.columns, prefer_plates=data.boxes_are_plates)
    else:
        test = read_test_split(data, job.columns)
    if test:
        check_layout(job.kind, test)
        label = getattr(settings, "label", None)
        check_has_objects(relabel_test_data(test, job.kind, label_map, [label]), label)
        if job.promote:
            job.promote.get_slice_columns(test)  # rejects a misspelled column before training
    elif job.promote:
        raise InputError('Promotion is decided on test data, and this job has none. Add test = "DIRECTORY" to it.')
    backgrounds = read_images(job.backgrounds) if job.backgrounds else None
    inputs = RunInputs(job, settings, data, backgrounds, test, label_map, _hash_checkpoint_files(settings))
    _check_kind_unchanged(inputs)
    if set(inputs.store.list_names()) - {leases.LEASES_DIRECTORY} and not inputs.store.exists(leases.STORE_MARKER):
        raise InputError(
            f"{inputs.store} is where this run's store belongs, but holds other files. Give another --home."
        )
    return inputs


def _hash_checkpoint_files(settings: Settings) -> list[str]:
    """A missing file is skipped: training reports it if it needs the checkpoint."""
    hashes = []
    for name, directory in flatten_mapping(settings.model_dump()).items():
        if name.endswith("embedding.weights") and directory:
            for file_name in _CHECKPOINT_FILES:
                with suppress(OSError), Path(directory, file_name).expanduser().open("rb") as file:
                    hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashes


def _resolve_plate_settings(job: Job) -> Settings:
    """Plate columns imply boxes=plates."""
    if not get_kind(job.kind).accepts_plates:
        raise InputError(
            f"The boxes of {job.data} are number plates, which a {job.kind} model cannot learn from. "
            "Use `mmr train vehicle`, or remove the plate box columns."
        )
    settings = job.model_copy(update={"settings": {"boxes": "plates", **job.settings}}).resolve_settings()
    if not has_plate_setting(settings.model_dump()):
        raise InputError(
            f"The boxes of {job.data} are in plate columns, so the setting `boxes` must be plates or unset."
        )
    return settings


def _check_kind_unchanged(inputs: RunInputs) -> None:
    """Servers track a model name, and their clients depend on its kind's response format."""
    name, kind, latest = inputs.job.name, inputs.job.kind, inputs.open_latest_bundle()
    if latest and latest.manifest.kind != kind:
        raise InputError(f"'{name}' names a {latest.manifest.kind} model. Give the {kind} model another --name.")
