"""Device memory that outlives the call that made it, and that any stream or graph may then use."""

import weakref

from .device import Device


class SharedMemory:
    """Stays alive while a GPU may read it.

    `written` is an event that follows the work which writes it, or None if that has finished.
    """

    def __init__(self, device: Device, stream: int, arrays: object, written: object = None) -> None:
        self._device, self._arrays, self._written = device, arrays, written
        #: The stream that allocated it, until another uses it.
        self._only_stream: object = device.identify(stream)

    def use_on(self, stream: int) -> None:
        """Call this before launching work that reads it."""
        if stream == 0 == self._only_stream:  # The default stream cannot be captured.
            return
        device = self._device
        if device.capturing(stream):
            device.hold_for_graph(stream, self)
        elif self._only_stream == device.identify(stream):
            return
        elif self._only_stream is not None:
            self._only_stream = None
            weakref.finalize(self, _free_when_idle, device, self._arrays).atexit = False
        if self._written is not None:
            device.order_after(self._written, stream)


def _free_when_idle(device: Device, arrays: object) -> None:
    """A pool would lend the memory again on its own stream, without waiting for the others."""
    device.synchronize()
