"""Plans: which samples make up each step of each epoch on each rank."""
