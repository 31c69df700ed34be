BEGIN TRANSACTION;
CREATE TABLE "_popetl_state" (
  "target" VARCHAR(255) NOT NULL,
  "part" INTEGER NOT NULL,
  "version" INTEGER NOT NULL,
  "state" TEXT NOT NULL,
  PRIMARY KEY ("target", "part")
);
INSERT INTO "_popetl_state" VALUES('t',0,1,'{"appended": false, "positions": [{"source": "file:in.csv", "step": "", "column": "id", "value": "5", "ties": "IFFjVe6/oh4itZO9XmOFhQ==", "nulls": "", "digest_columns": ["amount", "id", "mark", "parent"]}], "last_seq": null, "loads": ["3854ab3a9a9347338ba3d0a3989ab800"], "replaced_by": "b58e4d56528aa15c", "rejects": {"version": 1, "groups": [{"id": "b24b7d951e404705", "step": "t", "owner": "265f1c86a9485cfa", "scope": "", "load": "3854ab3a9a9347338ba3d0a3989ab800", "at": "2026-12-29T04:40:26+00:00", "columns": [], "key": [], "untyped": [], "positional": false, "rejects": [{"stage": "read", "place": "line 5 of in.csv", "column": null, "reason": "the row has 2 field(s), not 4; complete or remove it", "text": "4,4"}]}, {"id": "a3eea6110a694025", "step": "t", "owner": "265f1c86a9485cfa", "scope": "", "load": "3854ab3a9a9347338ba3d0a3989ab800", "at": "2026-12-29T04:40:26+00:00", "columns": [{"name": "id", "kind": "TEXT"}, {"name": "amount", "kind": "TEXT"}, {"name": "parent", "kind": "TEXT"}, {"name": "mark", "kind": "TEXT"}], "key": [], "untyped": ["id", "amount", "parent", "mark"], "positional": false, "rejects": [{"stage": "convert", "place": "line 3 of in.csv", "column": "amount", "reason": "the value ''n/a'' is not a number", "row": {"id": "2", "amount": "n/a", "parent": null, "mark": null}}]}, {"id": "e8dbe3fedad344eb", "step": "t", "owner": "265f1c86a9485cfa", "scope": "", "load": "3854ab3a9a9347338ba3d0a3989ab800", "at": "2026-12-29T04:40:26+00:00", "columns": [{"name": "id", "kind": "INTEGER", "low": -9223372036854775808, "high": 9223372036854775807, "native": "INTEGER", "dialect": "sqlite"}, {"name": "amount", "kind": "DECIMAL", "precision": 9, "scale": 2, "quirks": ["FLOAT_BACKED"], "native": "DECIMAL(9,2)", "dialect": "sqlite"}, {"name": "parent", "kind": "INTEGER", "low": -9223372036854775808, "high": 9223372036854775807, "native": "INTEGER", "dialect": "sqlite"}, {"name": "mark", "kind": "BINARY", "unit": "BYTES", "native": "BLOB", "dialect": "sqlite"}], "key": ["id"], "untyped": [], "positional": false, "rejects": [{"stage": "store", "place": "line 4 of in.csv", "column": null, "reason": "the row was refused: no parents", "row": {"id": "3", "amount": "3.25", "parent": "7", "mark": {"hex": "00ff"}}}]}]}}');
CREATE TABLE t (id INTEGER PRIMARY KEY, amount DECIMAL(9,2), parent INTEGER, mark BLOB);
INSERT INTO "t" VALUES(1,1.5,NULL,NULL);
INSERT INTO "t" VALUES(5,5,NULL,NULL);
CREATE TRIGGER no_parents BEFORE INSERT ON t WHEN NEW.parent IS NOT NULL BEGIN SELECT RAISE(ABORT, 'no parents'); END;
COMMIT;
