frequency: daily
load_time: "13:00"
steps:
  - {source: [file, in.csv], target: [dw, t], mode: append}
  - {type: sql-command, connection: dw, command: INSERT INTO t VALUES (3)}
  - {type: transform, command: "true"}
  - {name: fragile, exec: [dw, INSERT INTO later VALUES (1)]}
