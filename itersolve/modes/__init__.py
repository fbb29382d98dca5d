"""Runs guarded kernels until the device says stop, in one of several modes."""
