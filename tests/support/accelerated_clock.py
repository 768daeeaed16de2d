"""`tracksense` with a sound card whose clock runs `SPEED` times fast, so that long runs take seconds."""

import math

from support.faulty_sound_card import scale_clock
from support.pulseaudio import SPEED
from tracksense.audio import microphone_monitor
from tracksense.cli import main

if __name__ == "__main__":
    scale_clock(SPEED)
    microphone_monitor.MAX_CLOCK_ERROR = math.inf
    main()
