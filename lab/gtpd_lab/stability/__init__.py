"""How far one honest sample moves the final loss. docs/stability.md explains the study."""
