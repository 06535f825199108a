"""The order of a sweep's trials."""

from __future__ import annotations

from lightning_hpo.core.trial import State, Trial


def ranked(trials: list[Trial]) -> list[Trial]:
    """Best first. A confirmation's order holds until a trial that it lacks takes the lead."""
    order = ranked_by_score(trials)
    if not order or order[0].confirmed_place is None:
        return order
    confirmed = [t for t in order if t.confirmed_place is not None and t.can_win]
    confirmed.sort(key=lambda trial: trial.confirmed_place or 0)
    return confirmed + [t for t in order if t.confirmed_place is None or not t.can_win]


def ranked_by_score(trials: list[Trial]) -> list[Trial]:
    """Best first, with ties in trial order. Those on a part of the data follow, then failures."""
    return sorted(
        trials, key=lambda t: (t.state is State.FAILED, not t.can_win, -t.fraction, t.rank_key)
    )
