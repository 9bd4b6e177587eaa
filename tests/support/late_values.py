"""A stand-in for a value that is still on its device."""


class Array:
    """It is read as a JAX array is, and has arrived after so many looks."""

    size = 1

    def __init__(self, looks):
        self.looks = looks

    def copy_to_host_async(self): ...

    def is_ready(self):
        self.looks -= 1
        return self.looks < 0

    def item(self):
        return 1.0
