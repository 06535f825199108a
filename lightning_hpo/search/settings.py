"""Every constant of the default search."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchSettings:
    # Rungs
    rung_ratio: float = 4  # at most, from one rung to the next
    late_rung: float = 0.6  # of a run; a warm-up is over, and there is still training to save
    shortest_look: float = 1 / 64  # of a run; less says little, however many reports it holds
    dearest_start: float = 1 / 3  # of the first look, which keeps starts under a fifth of the time

    # Allocation
    opening: int = 12  # trials to compare before any is promoted
    least_opening: int = 4  # where a first look is a large part of a run
    rank_penalty: float = 6  # what the least promising trial at a rung adds to its price
    head_start: float = 2  # trials counted into each later rung, so its first is picked from many
    crowd: float = 30  # trials at a rung that double its price, since it teaches less by then
    promotion_optimism: float = 1.3  # in standard deviations
    baseline_after: float = 10  # full trainings; finishing the user's own then adds a tenth

    # Proposals
    proposal_optimism: float = 2.4  # in standard deviations; it falls after the opening
    favourites: int = 5  # the best trials, near which half of the candidates are drawn

    # The model
    slope: float = 0.75  # of a rung's scores on those of the rung before
    gain_that_halves_trust: float = 4  # in units of the best trial's lead over the median one
