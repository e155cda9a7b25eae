"""What every iterator is made of: plans, batches, the state, and the threads that load."""
