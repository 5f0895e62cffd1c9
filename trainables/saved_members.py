"""The part of a `model/` folder that says how to rebuild each member. It needs no torch."""

from typing import Any

from pydantic import BaseModel

from trainables.data.layout import Layout

MEMBERS = "members.json"


class SavedMember(BaseModel):
    family: str
    settings: dict[str, Any]
    folds: list[str]
    """Each fold's weights, as a path from the model's folder. Their scores are averaged."""


class SavedMembers(BaseModel):
    format: int = 1
    layout: Layout
    members: dict[str, SavedMember]
