name: word-count
description: The commonest words of two made-up stories.
frequency: daily
load_time: "01:00"
emr_cluster_config:
  num_instances: 2

steps:
  - type: extract-local
    path: text

  - type: emr-streaming
    mapper: split_words.py
    reducer: add_up.py

  - type: transform
    script: rank.py
    script_arguments: [INPUT1_STAGING_DIR, OUTPUT1_STAGING_DIR, --least=3]

  - type: load-redshift
    table: word_counts
    columns: {place: int, word: varchar(40), uses: int}
    primary_key: [word]
