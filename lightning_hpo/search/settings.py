"""Every constant of the default search. docs/search.md has the formulas, and how these were set."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchSettings:
    """Scores are in standard deviations of the trials at a rung, and lower is better."""

    # Rungs
    rung_ratio: float = 5  # at most, from one rung to the next
    late_rung: float = 0.7  # of a run: past the usual drop, and there is still training to save
    shortest_look: float = 1 / 64  # of a run; less says little, however many reports it holds
    dearest_start: float = 1 / 3  # of the first look, so starts take under a quarter of the time
    momentum: float = 0.3  # the part of a curve's recent gain that it is expected to repeat

    # Allocation
    opening: int = 8  # trials spread over the space before the model proposes
    least_opening: int = 3  # where a first look is a large part of a run
    compared_first: float = 0.6  # of the opening, before any trial is promoted
    crowd: float = 15  # trials at a rung that double its price, since it teaches less by then
    rank_penalty: float = 16  # what the least promising trial at a rung adds to its price
    stale_penalty: float = 2  # the logarithm of what a trial adds whose best value is long past
    leader_discount: float = 2  # for the best at a rung, times the root of the trials at once
    promotion_optimism: float = 1
    cost_weight: float = 0.4  # the score that e times the seconds must bring, where time counts
    baseline_after: float = 10  # full trainings; finishing the user's own then adds a tenth

    # Scouts
    scouted_from: float = 1 / 6  # of a run: a first validation that comes sooner is soon enough
    scout_ratio: float = 5  # how many times sooner a scout validates
    dearest_scouting: float = 0.8  # of the cost without scouts, which would also know more

    # Proposals
    proposal_optimism: float = 2.3  # it falls with the root of the number of trials
    full_optimism_until: int = 12  # trials
    favourites: int = 3  # the best trials, near which half of the candidates are drawn
    reach: float = 0.15  # of each range: how near
    margin: float = 0.15  # of each range, which the opening leaves out at either end

    # The model
    value_share: float = 0.5  # of a good trial's score that is its value; the rest is its rank
    bowl: float = 0.08  # users centre a range on what they expect, so the corners start worse
    slope: float = 0.9  # of a rung's scores on those of the rung before
    slope_variance: float = 0.01
    change_variance: float = 0.33  # of what a configuration gains or loses between two rungs
    offset_variance: float = 0.3  # of what all do, since only some are promoted
    gain_that_halves_trust: float = 4  # in units of the best trial's lead over the median one
    distrusted_slope: float = 0.4  # the part of the slope that is left without any trust
    distrusted_variance: float = 0.25  # what both variances then gain
