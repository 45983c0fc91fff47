from tests.night.conftest import team

__all__ = ["team"]
