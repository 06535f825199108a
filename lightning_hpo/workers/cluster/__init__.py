"""Workers on a Ray cluster. Only `connection`, `nodes` and `links` import Ray."""
