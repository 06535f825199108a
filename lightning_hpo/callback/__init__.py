"""The public callback, and how it follows a Trainer."""
