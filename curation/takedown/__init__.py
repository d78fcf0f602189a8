"""What a removal request covers, and how it is erased from each kind of stored file."""
