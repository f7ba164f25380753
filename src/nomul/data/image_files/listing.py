"""The image files of a path, and their labels."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nomul.data.readers.image import has_image_suffix, is_image_file
from nomul.data.signal.directory import (
    DataFile,
    are_classes,
    create_data_file,
    describe_prefix_classes,
    get_first_token,
    list_data_files,
    match_class,
)
from nomul.data.table import format_names, normalize_label
from nomul.errors import NomulError

_LAYOUT_HINT = "put each image in a subdirectory named after its class"


@dataclass(frozen=True)
class ImageListing:
    """The image files of the directory `path`, or the single file `path`. Numbered files are in numeric order."""

    path: Path
    files: list[DataFile]
    notes: list[str]

    @classmethod
    def from_path(cls, path: Path, split_name: str) -> Self | None:
        """Return None unless `path` is an image file or a directory of them."""
        if not path.is_dir():
            return cls(path, [create_data_file(path.parent, path.name)], []) if is_image_file(path) else None
        files, notes = list_data_files(path, split_name, accepts_images=True)
        if not all(has_image_suffix(file.name) for file in files):
            return None
        # In this order, the frames of a video are adjacent, so that their serial correlation is detected.
        return cls(path, sorted(files, key=_get_sort_key), notes)

    def assign_labels(self, classes: Collection[str] | None = None) -> tuple[Self, list[str]]:
        """Return the listing of the files that have a label, and those labels.

        Args:
            classes: A model's classes, which the directory or the name of a file in no subdirectory may match.

        Raises:
            NomulError: There is no subdirectory, and the names identify no classes.
        """
        labels = [file.labels.get(0) or "" for file in self.files]
        if any("/" in file.name for file in self.files):
            names = [file.name for file in self.files if "/" not in file.name]
            notes = [f"left out {format_names(names, 4)}: in no subdirectory of a class"] * bool(names)
            pairs = [(file, label) for file, label in zip(self.files, labels, strict=True) if "/" in file.name]
            listing = replace(self, files=[file for file, _ in pairs], notes=[*self.notes, *notes])
            return listing, [label for _, label in pairs]
        if classes is not None:
            keys = set(map(normalize_label, classes))
            return self, [_match_label(file, keys) for file in self.files]
        for candidates in (labels, list(map(get_first_token, labels))):
            if are_classes(candidates):
                note = describe_prefix_classes(self.files[0], candidates[0])
                return replace(self, notes=[*self.notes, note]), candidates
        raise NomulError(f"the images in {self.path} have no classes; {_LAYOUT_HINT}")


def _get_sort_key(file: DataFile) -> str:
    return re.sub(r"\d+", lambda match: match[0].zfill(20), file.name)


def _match_label(file: DataFile, class_keys: Collection[object]) -> str:
    if (label := match_class(file, file.labels.get(0) or "", class_keys, prefers_directory=True)) is None:
        raise NomulError(f"{file.path} has no label: neither its directory nor its name is a class of the model")
    return label
