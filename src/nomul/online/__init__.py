"""On-device learning: the device state, and update kernels that are bit-exact with the generated C."""
