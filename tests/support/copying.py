"""The command line with no project."""

from click.testing import CliRunner

from popetl.cli.commands import commands
from tests.support.workspace import Outcome


def cli(*arguments, code=0):
    """A database stands for its URL."""
    written = [str(getattr(argument, "url", argument)) for argument in arguments]
    ran = CliRunner().invoke(commands, written, catch_exceptions=False)
    outcome = Outcome(ran.exit_code, ran.stdout, ran.stderr)
    assert "Traceback" not in outcome.text
    assert outcome.code == code, outcome.text
    return outcome


_FOREIGN_KEYS = {
    "sqlite": 'SELECT name, "from", "table", "to" FROM sqlite_master, pragma_foreign_key_list(name)',
    "postgres": """
        SELECT child.relname, own.attname, parent.relname, theirs.attname FROM pg_constraint
        JOIN pg_class child ON child.oid = conrelid JOIN pg_class parent ON parent.oid = confrelid
        JOIN pg_attribute own ON (own.attrelid, own.attnum) = (conrelid, conkey[1])
        JOIN pg_attribute theirs ON (theirs.attrelid, theirs.attnum) = (confrelid, confkey[1])""",
    "mysql": """
        SELECT table_name, column_name, referenced_table_name, referenced_column_name
        FROM information_schema.key_column_usage WHERE table_schema = DATABASE() AND referenced_table_name > ''""",
}


def foreign_keys(database):
    """Of one column each: its table and name, and its parent's."""
    keys = database.rows(_FOREIGN_KEYS[database.kind])
    assert len(set(keys)) == len(keys)
    return set(keys)
