"""Rates and limits that several packages share."""

TRACK_RATE_HZ = 22050
MAX_RUN_S = 3600
PRE_ROLL_S = 8  # the audio before the track that a run detector includes in a run
