"""One store for SQLite and PostgreSQL: transactions, migrations, signals and leased tasks."""
