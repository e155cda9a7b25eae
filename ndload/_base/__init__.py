"""What every package uses: arguments, arrays, the machine, threads, and atomic and mapped files."""
