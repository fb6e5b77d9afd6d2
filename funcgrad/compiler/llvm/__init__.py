"""From loops to LLVM assembly."""
