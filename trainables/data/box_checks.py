"""Refusing boxes that cannot belong to their images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.boxes.pages import LABEL, centres, counts_of, joined
from ensembling.csv_tables import place
from ensembling.errors import InputError
from ensembling.table import Truth
from trainables.data.coco import is_coco
from trainables.data.listing import Listing
from trainables.data.metadata import original_sizes


def check_boxes(listing: Listing, truth: Truth, metadata: NDArray[np.float32]) -> None:
    frame, path, sizes = listing.frame, listing.path, original_sizes(metadata)
    stated = frame.reindex(columns=["width", "height"] if is_coco(path) else [0, 1])
    numbers = stated.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    for line, boxes, size, said in zip(frame.index, truth.labels, sizes, numbers, strict=True):
        where, real = place(frame, line, path), f"{size[0]:g} x {size[1]:g}"
        if ((said > 0) & (np.abs(said - size) > 1)).any():
            raise InputError(
                f"{where}: its boxes are for {said[0]:g} x {said[1]:g} pixels, but the file has "
                f"{real} when upright. Use the images as they were labelled."
            )
        if (is_outside := ((centres(boxes) < 0) | (centres(boxes) > size)).any(axis=1)).any():
            raise InputError(
                f"{where}: the centre of box {is_outside.argmax() + 1} is outside the image, which "
                f"is {real}. A box is its top left corner, width and height, in pixels."
            )
    corners, ends = np.hsplit(joined(truth.labels)[:, :LABEL], 2)
    overhangs = ends > 1.1 * sizes.repeat(counts_of(truth.labels), axis=0)
    if overhangs.any() and (ends > 2 * corners).all():
        raise InputError(
            f"{path} seems to give two corners of each box: some reach far outside their image, "
            "and every width and height is above its x and y. Give the width and the height."
        )
