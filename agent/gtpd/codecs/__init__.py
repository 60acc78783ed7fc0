"""What the bytes on a stream mean. The network only moves them."""
