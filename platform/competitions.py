"""Knowing the files of the image competitions that have a shipped space."""

from pathlib import Path

from ensembling.errors import InputError
from platform.found import Found
from platform.spec_files import find_spec, read_tree

_TELLTALES = {
    "retinopathy": ("trainLabels.csv", "train/*_left.jpeg"),
    "plankton": ("train/acantharia_protist", "sampleSubmission.csv"),
    "kuzushiji": ("train.csv", "train_images", "unicode_translation.csv"),
    "ships": ("ships32", "ships_competition.npz"),
}


def competition_in(root: Path) -> Found | None:
    for name, patterns in _TELLTALES.items():
        if all(any(root.glob(pattern)) for pattern in patterns):
            tree = read_tree(find_spec(f"search_spaces/{name}"))
            layout = f"the {name} competition's files"
            return Found(root, layout, tree["data"], tree["metric"], space=name)
    if (root / "ships.tgz").exists() and not (root / "ships32").exists():
        raise InputError(f"{root} has ships.tgz. Unpack it there first: tar xzf ships.tgz")
    return None
