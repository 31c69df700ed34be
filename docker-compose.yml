# Throwaway servers for the tests. docs/testing.md gives the URLs to export.
services:
  postgres:
    image: postgres:15
    command: ["postgres", "-c", "fsync=off", "-c", "max_connections=200"]
    environment:
      POSTGRES_PASSWORD: popetl
    ports: ["127.0.0.1:55432:5432"]
    tmpfs: [/var/lib/postgresql/data]
  mariadb:
    image: mariadb:10.11
    command: ["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0"]
    environment:
      MARIADB_ALLOW_EMPTY_ROOT_PASSWORD: "1"
    ports: ["127.0.0.1:53306:3306"]
    tmpfs: [/var/lib/mysql]
