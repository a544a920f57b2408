"""Users' own tables of facts, in every format that they save them in."""
