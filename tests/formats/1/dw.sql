BEGIN TRANSACTION;
CREATE TABLE "_popetl_state" (
  "target" VARCHAR(255) NOT NULL,
  "part" INTEGER NOT NULL,
  "version" INTEGER NOT NULL,
  "state" TEXT NOT NULL,
  PRIMARY KEY ("target", "part")
);
INSERT INTO "_popetl_state" VALUES('t',0,1,'{"appended": false, "positions": [{"source": "file:in.csv", "step": "", "column": "at", "value": "2026-01-01 10:00:00", "ties": "3wLl01Mx3kt0o81RmNLJNA==", "nulls": "lxgkz63WAi8BOTh8V0+0Tw==", "digest_columns": ["at", "id", "price"]}], "last_seq": 3, "loads": ["7307a68bcb7f48b3921ad30480138ff6"], "replaced_by": ""}');
CREATE TABLE "t" (
  "n" int NOT NULL,
  "id" INTEGER,
  "price" DECIMAL(15,2),
  "at" DATETIME
);
INSERT INTO "t" VALUES(1,1,1.5,'2026-01-01 09:00:00');
INSERT INTO "t" VALUES(2,2,2,'2026-01-01 10:00:00');
INSERT INTO "t" VALUES(3,3,NULL,NULL);
CREATE INDEX "t_n_idx" ON "t" ("n");
COMMIT;
PRAGMA user_version = 0;
