BEGIN TRANSACTION;
CREATE TABLE "_popetl_state" (
  "target" VARCHAR(255) NOT NULL,
  "part" INTEGER NOT NULL,
  "version" INTEGER NOT NULL,
  "state" TEXT NOT NULL,
  PRIMARY KEY ("target", "part")
);
INSERT INTO "_popetl_state" VALUES('by_file',0,3,'{"appended": false, "positions": [{"source": "file:in/*.csv", "step": "", "column": "", "value": null, "ties": "", "nulls": "", "digest_columns": [], "seen": {"kind": "files", "logic": "cae66941d9efbd404e4d88758ea67670", "digests": "u9OtJdGxhBRy51E8vuqpfdP9mpXHQPqlk9ZjnHheBwTK5mlB2e+9QE5NiHWOpnZw9NqXz5atQVSn/77GrTe0bj8j5l2nabNh67nuWQJkY/zK5mlB2e+9QE5NiHWOpnZw"}}], "last_seq": null, "loads": ["56f2ded6583f4e5297eefcfa05595ea5"], "replaced_by": "f1486771dcc3b7ad"}');
INSERT INTO "_popetl_state" VALUES('by_row',0,3,'{"appended": false, "positions": [{"source": "python:own.py:files abf34143962ed282", "step": "", "column": "", "value": null, "ties": "", "nulls": "", "digest_columns": ["day", "fee", "n", "name", "text"], "seen": {"kind": "rows", "logic": "0a71a736bc3e1aa89d70ad197d7b4250", "digests": "GhJkPKW/k9ZfKv3Qp243obLv4J0RRuZe3YuStW2Wbb8="}}], "last_seq": null, "loads": ["47f4231efe9247f38bfa80c83370387e"], "replaced_by": "f1486771dcc3b7ad"}');
CREATE TABLE "by_file" (
  "id" INTEGER,
  "v" TEXT
);
INSERT INTO "by_file" VALUES(1,'x');
INSERT INTO "by_file" VALUES(2,'y');
INSERT INTO "by_file" VALUES(3,'z');
CREATE TABLE "by_row" (
  "name" TEXT,
  "text" TEXT,
  "day" DATE,
  "fee" DECIMAL(15,2),
  "n" TEXT,
  "lines" INTEGER
);
INSERT INTO "by_row" VALUES('a.csv','id,v
1,x
2,y
','2026-01-02',1.5,NULL,3);
INSERT INTO "by_row" VALUES('b.csv','id,v
3,z
','2026-01-02',1.5,NULL,2);
COMMIT;
