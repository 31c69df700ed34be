BEGIN TRANSACTION;
CREATE TABLE "_popetl_state" (
  "target" VARCHAR(255) NOT NULL,
  "part" INTEGER NOT NULL,
  "version" INTEGER NOT NULL,
  "state" TEXT NOT NULL,
  PRIMARY KEY ("target", "part")
);
INSERT INTO "_popetl_state" VALUES('t',0,1,'{"appended": false, "positions": [], "last_seq": null, "loads": ["f62e93ab00a00a5f4bf00754aaf02f5e"], "replaced_by": ""}');
CREATE TABLE "t" (
  "n" INTEGER
);
INSERT INTO "t" VALUES(1);
INSERT INTO "t" VALUES(2);
INSERT INTO "t" VALUES(3);
COMMIT;
