from contextlib import contextmanager

from tests.support.systems import given_url


class PlayedByPostgres:
    """A system that, unless a real one is named, is imitated by `on(postgres)`."""

    @classmethod
    @contextmanager
    def new(cls, admin, path):
        if given_url(cls.kind):
            with admin(cls.kind).scratch() as database:
                yield database
            return
        with admin("postgres").scratch() as postgres, cls.on(postgres) as database:
            yield database
