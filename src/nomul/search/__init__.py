"""Training a population of candidates, and selecting their Pareto front of accuracy and cost."""

from nomul.search.pareto_front import Cost, ParetoPoint, write_pareto_front
from nomul.search.population import search_candidates

__all__ = ["Cost", "ParetoPoint", "search_candidates", "write_pareto_front"]
