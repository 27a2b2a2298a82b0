from ..models.measure import measure

__all__ = ["measure"]
