"""What the file holds."""

_VIRTUAL = "type = 'table' AND rootpage = 0"
# Full-text and R-tree tables keep their data in tables with these endings.
_SHADOWS = "'config', 'content', 'data', 'docsize', 'idx', 'node', 'parent', 'rowid', 'segdir', 'segments', 'stat'"

RELATIONS = f"""
SELECT '', name, CASE WHEN {_VIRTUAL} THEN 'virtual table' ELSE type END FROM sqlite_master AS listed
WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' AND NOT EXISTS (
  SELECT 1 FROM sqlite_master WHERE {_VIRTUAL} AND instr(listed.name, name || '_') = 1
  AND substr(listed.name, length(name) + 2) IN ({_SHADOWS}))"""

EXTRAS = """
WITH tables AS (
  SELECT name AS owner, replace(replace(replace(upper(sql), char(9), ' '), char(10), ' '), char(13), ' ') AS words
  FROM sqlite_master WHERE type = 'table' AND rootpage > 0
), parts AS (
  SELECT owner, list.name AS name, partial, cid, "desc"
  FROM tables, pragma_index_list(owner) AS list, pragma_index_xinfo(list.name) WHERE "key"
)
SELECT 'triggers', '', owner, name FROM sqlite_master JOIN tables ON owner = tbl_name COLLATE NOCASE
  WHERE type = 'trigger'
UNION SELECT 'partial or expression indexes', '', owner, name FROM parts WHERE partial OR cid = -2
UNION SELECT 'index options', '', owner, name FROM parts WHERE "desc"
UNION SELECT 'auto-increment', '', owner, name FROM tables, pragma_table_info(owner)
  WHERE pk AND words GLOB '* AUTOINCREMENT*'
UNION SELECT 'checks', '', owner, '' FROM tables WHERE words GLOB '*[ ,)]CHECK[ (]*'
UNION SELECT 'collations', '', owner, '' FROM tables WHERE words GLOB '* COLLATE *'
UNION SELECT 'key options', '', owner, '' FROM tables
  WHERE words GLOB '* INITIALLY DEFERRED*' OR words GLOB '* ON CONFLICT *'"""
