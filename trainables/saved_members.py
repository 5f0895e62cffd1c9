"""The part of a `model/` folder that says how to rebuild each member. It needs no torch."""

from typing import Any

from pydantic import BaseModel

from ensembling.user_code import Code
from trainables.data.layout import Layout

MEMBERS = "members.json"
FORMAT = 1


class SavedMember(BaseModel):
    family: str
    settings: dict[str, Any]
    code: Code | None = None
    folds: list[list[str]]
    """The weights of each fold's stages, as paths from the model's folder."""


class SavedMembers(BaseModel):
    format: int = FORMAT
    layout: Layout
    members: dict[str, SavedMember]
