"""What Byzantine agents send. docs/attacks.md has the equations."""
