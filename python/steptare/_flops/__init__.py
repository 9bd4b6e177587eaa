"""MFU with no arithmetic: the FLOPs of a step, and the peak of the devices that compute it."""
