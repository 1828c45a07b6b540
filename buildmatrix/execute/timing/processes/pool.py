"""Keeps the connections to the variants that are being measured, and no others."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.timing.processes.command_driver import CommandDriver
from buildmatrix.execute.timing.processes.driver import Clock, VariantDriver
from buildmatrix.execute.timing.suites.suite import Suite

Connections = Mapping[str, Callable[[], Channel]]  # for each variant's key, the way to open a channel to it


def driver_for(channel: Channel, suite: Suite, clock: Clock) -> VariantDriver:
    """Return the driver for this kind of suite."""
    return (CommandDriver if suite.settings.command else VariantDriver)(channel, suite, clock)


class DriverPool:
    """A driver for each variant in use. A connection may be a container, so it is kept from block to block."""

    def __init__(self, connections: Connections, suite: Suite, clock: Clock) -> None:
        self._connections = connections
        self._suite = suite
        self._clock = clock
        self._drivers: dict[str, VariantDriver] = {}

    def switch_to(self, keys: list[str]) -> dict[str, VariantDriver]:
        """Return these variants' drivers, having closed every other connection and opened those that are missing."""
        for key in [key for key in self._drivers if key not in keys]:
            self._drivers.pop(key).channel.close()
        self._connect([key for key in keys if key not in self._drivers])
        return {key: self._drivers[key] for key in keys}

    def close(self) -> None:
        """Close every connection."""
        self.switch_to([])

    def _connect(self, keys: list[str]) -> None:
        """Open all the connections before asking any, so that their agents start side by side."""
        with ExitStack() as on_failure:
            channels = {key: on_failure.enter_context(closing(self._connections[key]())) for key in keys}
            self._drivers |= {key: driver_for(channel, self._suite, self._clock) for key, channel in channels.items()}
            on_failure.pop_all()
