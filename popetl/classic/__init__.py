"""popEtl 1.1's entry points, as thin calls on Project."""

from popetl.classic import loader, loaderExecSp, mapper
from popetl.classic.settings import config

__all__ = ["config", "loader", "loaderExecSp", "mapper"]
