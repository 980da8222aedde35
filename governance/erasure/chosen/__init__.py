"""What an erasure or a correction of chosen memories needs, since it has no fence to keep writers out."""
