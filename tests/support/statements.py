"""Compiled SQL that outlives its engine. Each test's server would otherwise compile the same statements again."""

import sqlalchemy as sa


class _CompiledStatements(dict):
    """SQLAlchemy's keys begin with the engine's own dialect object. These begin with its name."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


def share_compiled_statements():
    shared = _CompiledStatements()
    sa.event.listen(sa.Engine, "engine_connect", lambda connection: connection.execution_options(compiled_cache=shared))
