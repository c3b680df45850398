"""Training always runs on the CPU."""


def device_of(_: object) -> None:
    """Return no device."""
