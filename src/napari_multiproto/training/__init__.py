"""Training an embedder: Multi-ProtoNet episodes, or the classic baseline."""
