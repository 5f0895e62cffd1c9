"""The model families. A new one is a file here and an entry below."""

from typing import Any

from trainables.families.base import Family
from trainables.families.branch_cnn import BranchCnn
from trainables.families.plain_cnn import PlainCnn
from trainables.families.timm_backbone import Timm

_ALL: tuple[Family[Any], ...] = (BranchCnn(), PlainCnn(), Timm())
FAMILIES = {family.name: family for family in _ALL}
