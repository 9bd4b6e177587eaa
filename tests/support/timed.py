"""Data that takes a known time on a manual clock."""

import torch


class Samples(torch.utils.data.Dataset):
    """Each takes 0.125 s to load."""

    def __init__(self, clock, count):
        self.clock, self.count = clock, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.clock.advance(0.125)
        return self.sample()

    def sample(self):
        return torch.randn(3)


class SlowToSave:
    """It takes 5 s to pickle."""

    def __init__(self, clock):
        self.clock = clock

    def __reduce__(self):
        self.clock.advance(5)
        return int, ()
