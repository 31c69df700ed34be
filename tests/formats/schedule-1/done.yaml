frequency: daily
load_time: "13:00"
steps:
  - exec: [dw, SELECT 1]
