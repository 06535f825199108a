"""The report: facts from a journal, what follows from them, and their charts and page."""
