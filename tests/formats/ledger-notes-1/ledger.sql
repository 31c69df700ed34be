BEGIN TRANSACTION;
CREATE TABLE notes (step TEXT NOT NULL, kind TEXT NOT NULL, note TEXT NOT NULL, PRIMARY KEY (step, kind));
INSERT INTO "notes" VALUES('["t", "file:in.csv", "sqlite:t", ""]','columns','{"count": 2, "first": [{"name": "id", "type": "INTEGER", "reads": [["id", ""]], "made": ""}, {"name": "amount", "type": "DECIMAL(5,2)", "reads": [["amount", ""]], "made": "trim()"}]}');
INSERT INTO "notes" VALUES('["t", "file:in.csv", "sqlite:t", ""]','rejects','{"count": 1, "first": [{"at": "2026-12-31T00:18:12+00:00", "text": "line 3 of in.csv, column ''amount'': the value ''x'' is not a number"}]}');
CREATE TABLE results (
  step TEXT NOT NULL, run TEXT NOT NULL, command TEXT NOT NULL, at TEXT NOT NULL, result TEXT NOT NULL,
  PRIMARY KEY (step, run)
);
INSERT INTO "results" VALUES('["t", "file:in.csv", "sqlite:t", ""]','7fe44b33458e4ca88ffd958637d16d7c','load','2026-12-31T00:18:12+00:00','{"name": "t", "status": "success", "seconds": 0.209, "error": null, "locked": false, "position": null, "warnings": ["set aside 1 row(s), which popetl rejects shows; first line 3 of in.csv, column ''amount'': the value ''x'' is not a number"], "checks": [], "rows_read": 2, "rows_written": 1, "rows_inserted": 1, "rows_updated": 0, "rows_deleted": 0, "rows_rejected": 1, "rows_missing": 0, "rows_extra": 0, "rows_changed": 0}');
CREATE TABLE starts (step TEXT, run TEXT, at TEXT NOT NULL, PRIMARY KEY (step, run)) WITHOUT ROWID;
INSERT INTO "starts" VALUES('["t", "file:in.csv", "sqlite:t", ""]','7fe44b33458e4ca88ffd958637d16d7c','2026-12-31T00:18:12.365684+00:00');
CREATE TRIGGER forget_start AFTER DELETE ON results
  BEGIN DELETE FROM starts WHERE step = old.step AND run = old.run; END;
COMMIT;
PRAGMA user_version = 1;
