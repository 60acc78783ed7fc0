"""The lab's subcommands. Each imports what is slow inside the command."""
