"""The model families. A new one is a file here and an entry below."""

from typing import Any

from ensembling.errors import look_up
from ensembling.user_code import Code
from trainables.families.base import Family
from trainables.families.branch_cnn import BranchCnn
from trainables.families.classic_cnn import ClassicCnn
from trainables.families.faster_rcnn import FasterRcnn
from trainables.families.frozen import Frozen
from trainables.families.joint import Joint
from trainables.families.own import own_family
from trainables.families.plain_cnn import PlainCnn
from trainables.families.timm_backbone import Timm
from trainables.families.wave_cnn import WaveCnn

_ALL: tuple[Family[Any], ...] = (
    BranchCnn(),
    ClassicCnn(),
    FasterRcnn(),
    Frozen(),
    Joint(),
    PlainCnn(),
    Timm(),
    WaveCnn(),
)
FAMILIES = {family.name: family for family in _ALL}


def family_named(name: str, code: Code | None) -> Family[Any]:
    """A registered family, or the user's own where there is `code` for it."""
    return look_up(FAMILIES, name, "family") if code is None else own_family(code)
