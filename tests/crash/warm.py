"""What the process from which runs are forked imports once, so that a run takes a tenth of a second."""

import gc
import importlib
import pkgutil

import popetl

_UNUSED = ("__main__", "access", "classic", "cluster", "duckdb", "mongo", "mssql", "odbc", "oracle", "progress")
_UNUSED += ("redshift", "vertica", "xlsx", "bucket", "s3")


def _import_beneath(package):
    for found in pkgutil.iter_modules(package.__path__):
        if found.name not in _UNUSED:
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            if found.ispkg:
                _import_beneath(module)


_import_beneath(popetl)
for name in ("cloudpickle", "pyarrow.parquet", "tests.crash.moments"):
    importlib.import_module(name)
# Arrow imports pandas, where it is installed, to make its first array.
importlib.import_module("pyarrow").array([1])
gc.freeze()
