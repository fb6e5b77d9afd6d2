from ..bounded import Bounded as Selected

__all__ = ["Selected"]
