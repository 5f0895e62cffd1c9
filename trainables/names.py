"""Names in a search's folder that both sides know. It imports nothing, so `status` stays quick."""

SEARCH_LOCK = ".search.lock"
CHECKPOINTS = ".checkpoints"
