"""What depends on the installed versions of Lightning and torch."""
