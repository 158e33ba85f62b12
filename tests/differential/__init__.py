"""Random trials of every entry point against extended precision; see docs/development.md."""
