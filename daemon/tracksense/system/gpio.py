"""The button, the conveyor's cycle signal and the LED: the only module that imports gpiozero."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

from tracksense.config import GpioSettings

log = logging.getLogger(__name__)

type PinHandler = Callable[[Literal["start", "stop", "toggle"]], None]
type LedState = Literal["ready", "recording", "fault"]

BLINK_INTERVAL_S = {"recording": 0.5, "fault": 0.125}
BUTTON_BOUNCE_S = 0.05
CYCLE_BOUNCE_S = 0.01


class GpioController:
    """If the pins are unavailable, it sets `error` and the recorder continues without them."""

    def __init__(self, settings: GpioSettings, post: PinHandler) -> None:
        self.error: str | None = None
        self._devices = ExitStack()
        self._led: Any = None
        self._led_state: LedState | None = None
        if settings != GpioSettings():
            try:
                self._open_pins(settings, post)
            except Exception as error:  # noqa: BLE001  (each pin driver raises its own types)
                self.error = (
                    f"gpio: cannot use the pins ({error}); "
                    "install the gpio extra, and check that no other program uses them"
                )
                log.error("%s", self.error)

    def set_led(self, state: LedState) -> None:
        if self._led is not None and state != self._led_state:
            self._led_state = state
            if state == "ready":
                self._led.on()
            else:
                self._led.blink(BLINK_INTERVAL_S[state], BLINK_INTERVAL_S[state])

    def close(self) -> None:
        self._devices.close()

    def _open_pins(self, settings: GpioSettings, post: PinHandler) -> None:
        import gpiozero

        register = self._devices.enter_context
        if settings.button_pin is not None:
            button = register(
                gpiozero.DigitalInputDevice(settings.button_pin, pull_up=True, bounce_time=BUTTON_BOUNCE_S)
            )
            button.when_activated = lambda: post("toggle")
        if settings.cycle_pin is not None:
            cycle = register(gpiozero.DigitalInputDevice(settings.cycle_pin, bounce_time=CYCLE_BOUNCE_S))
            cycle.when_activated = lambda: post("start")
            cycle.when_deactivated = lambda: post("stop")
        if settings.led_pin is not None:
            self._led = register(gpiozero.LED(settings.led_pin))
