frequency: daily
load_time: "23:00"
steps:
  - exec: [dw, SELECT 2]
