# Repository rules and macros.
