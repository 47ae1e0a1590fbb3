"""The parts of `tallow.quantize`. They make eager models, and know nothing of the compiler."""
