"""Where trials run: on this machine or on Ray, and on which devices."""
