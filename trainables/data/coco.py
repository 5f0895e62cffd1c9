"""A COCO file of boxes, as the table that has a row and a cell of boxes for each image."""

from collections import defaultdict
from pathlib import Path

import pandas as pd
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError

from ensembling.csv_tables import read_table
from ensembling.errors import InputError


class _Image(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: int | str
    file_name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Category(BaseModel):
    id: int | str
    name: str


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


def is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_rows(path: Path, file: str, label: str) -> pd.DataFrame:
    """A text table as it is, or a COCO file with its images and boxes in the columns so named."""
    return _read_coco(path, file, label) if is_coco(path) else read_table(path)


def _read_coco(path: Path, file: str, label: str) -> pd.DataFrame:
    try:
        coco = _Coco.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(f"{path} is not in the COCO format. In {where}: {first['msg']}.") from None
    # Spaces part the fields of a cell and of a submission.
    names = {str(one.id): "_".join(one.name.split()) or str(one.id) for one in coco.categories}
    images = {str(image.id): image for image in coco.images}
    if not images or len(images) < len(coco.images):
        raise InputError(f"{path} needs at least one image, and a different id for each.")
    boxes: dict[str, list[str]] = defaultdict(list)
    for at, box in enumerate(coco.annotations):
        for key, known in (("image_id", images), ("category_id", names)):
            if str(given := getattr(box, key)) not in known:
                raise InputError(f"{path}: the {key} of annotations.{at}, {given}, is not listed.")
        if not box.iscrowd:
            boxes[str(box.image_id)] += [names[str(box.category_id)], *map(str, box.bbox)]
    rows = [
        (image.model_extra or {}) | {file: image.file_name, label: " ".join(boxes[key])}
        for key, image in images.items()
    ]
    frame = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="image"), dtype=object)
    return frame.fillna("").astype(str)
