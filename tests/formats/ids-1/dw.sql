BEGIN TRANSACTION;
CREATE TABLE "_popetl_state" (
  "target" VARCHAR(255) NOT NULL,
  "part" INTEGER NOT NULL,
  "version" INTEGER NOT NULL,
  "state" TEXT NOT NULL,
  PRIMARY KEY ("target", "part")
);
INSERT INTO "_popetl_state" VALUES('t',0,3,'{"appended": false, "positions": [], "last_seq": null, "loads": ["f1ab2abd365c48d8b4188b37757455ca"], "replaced_by": "f76648c137ce29d9", "ids": ["code, day"]}');
CREATE TABLE "t" (
  "id" uuid NOT NULL,
  "code" TEXT,
  "day" DATE,
  "v" INTEGER,
  PRIMARY KEY ("id")
);
INSERT INTO "t" VALUES('83a1ead7-b302-50d4-9a33-c9632858c641','a','2026-01-02',1);
INSERT INTO "t" VALUES('1692613a-8d19-5988-af37-e2849c57040f','b','2026-01-02',2);
COMMIT;
