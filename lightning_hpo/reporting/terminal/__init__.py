"""The live display, `status` and the closing summary."""
