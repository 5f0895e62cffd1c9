"""Showing an autoscaler the devices that further teams would need."""

import time
from typing import Any

from ray.util import placement_group, placement_group_table, remove_placement_group

from platform.slots import Slots

_SECONDS_A_LOOK = 1.0


class Demand:
    """A placement group that is given up as soon as it is placed.

    Unlike `request_resources`, it ends with a driver that is killed, and the nodes with it.
    """

    def __init__(self) -> None:
        self._group: Any = None
        self._looked = 0.0

    def show(self, slots: Slots, is_wanted: bool) -> None:
        if time.monotonic() < self._looked + _SECONDS_A_LOOK:
            return
        self._looked = time.monotonic()
        missing = (slots.wanted - slots.open) * slots.workers if is_wanted else 0
        if self._group is None and missing:
            worker = {"CPU": float(slots.threads)} | ({"GPU": 1.0} if slots.use_gpu else {})
            self._group = placement_group([worker] * missing)
        elif self._group is not None:
            table = placement_group_table(self._group)
            if table["state"] == "CREATED" or len(table["bundles"]) != missing:
                self.close()

    def close(self) -> None:
        if self._group is not None:
            remove_placement_group(self._group)
            self._group = None
