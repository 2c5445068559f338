"""Changes to a network that make it stand a device's noise better."""

from hwnoise.networks.analysis.remedies.ranking import Ranking, Tried, rank_remedies
from hwnoise.networks.analysis.remedies.remedy import Remedy

__all__ = ["Ranking", "Remedy", "Tried", "rank_remedies"]
