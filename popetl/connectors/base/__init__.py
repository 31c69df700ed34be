"""What the load protocol asks of a system. A connector implements these classes."""

from popetl.connectors.base.batches import BATCH_BYTES, ROW_BYTES, TOO_LONG, Batch, RawBatch, Unread, batch_bytes
from popetl.connectors.base.loads import Counts, Load, Refusal, Write
from popetl.connectors.base.sessions import Connector, PollingConnector, ScriptSession
from popetl.connectors.base.sources import Estimate, FilteringSource, InputFile, Slice, Source, Version
from popetl.connectors.base.targets import Table, Target
from popetl.connectors.base.writers import Journal, Receipt, Sink, StreamingWriter, Writer

__all__ = [
    "BATCH_BYTES",
    "ROW_BYTES",
    "TOO_LONG",
    "Batch",
    "Connector",
    "Counts",
    "Estimate",
    "FilteringSource",
    "InputFile",
    "Journal",
    "Load",
    "PollingConnector",
    "RawBatch",
    "Receipt",
    "Refusal",
    "ScriptSession",
    "Sink",
    "Slice",
    "Source",
    "StreamingWriter",
    "Table",
    "Target",
    "Unread",
    "Version",
    "Write",
    "Writer",
    "batch_bytes",
]
