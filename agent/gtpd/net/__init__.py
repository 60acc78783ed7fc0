"""gRPC streams and TLS. The network moves bytes, and knows nothing of what they mean."""
