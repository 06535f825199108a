"""The report: the data from a journal, what follows from it, and its charts and page."""
