from tests.plotting.conftest import headless_backend

__all__ = ["headless_backend"]
