"""MySQL and MariaDB, through mysql-connector-python and LOAD DATA."""
