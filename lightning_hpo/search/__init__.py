"""What to train next: the policies, and the model that the default search asks. Not public.

docs/search.md has the formulas.
"""
