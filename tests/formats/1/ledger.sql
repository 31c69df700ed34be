BEGIN TRANSACTION;
CREATE TABLE results (
  step TEXT NOT NULL, run TEXT NOT NULL, command TEXT NOT NULL, at TEXT NOT NULL, result TEXT NOT NULL,
  PRIMARY KEY (step, run)
);
INSERT INTO "results" VALUES('["t", "file:in.csv", "sqlite:t", ""]','b563afae4e014cc18a4f541f04c21e05','load','2026-12-26T08:06:00+00:00','{"name": "t", "status": "success", "rows_read": 3, "rows_written": 3, "rows_inserted": 3, "rows_updated": 0, "rows_deleted": 0, "rows_rejected": 0, "seconds": 0.996, "error": null, "locked": false, "position": "2026-01-01 10:00:00", "warnings": []}');
INSERT INTO "results" VALUES('["out.csv", "sqlite:t", "file:out.csv", ""]','b563afae4e014cc18a4f541f04c21e05','load','2026-12-26T08:06:00+00:00','{"name": "out.csv", "status": "success", "rows_read": 3, "rows_written": 3, "rows_inserted": 3, "rows_updated": 0, "rows_deleted": 0, "rows_rejected": 0, "seconds": 0.1, "error": null, "locked": false, "position": "2026-01-01 10:00:00", "warnings": []}');
COMMIT;
PRAGMA user_version = 1;
