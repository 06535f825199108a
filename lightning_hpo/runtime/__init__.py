"""Everything that touches Lightning. Only `messages` can be imported without it."""
