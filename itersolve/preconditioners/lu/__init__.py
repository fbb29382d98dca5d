"""Complete and incomplete LU: factored on the host, and applied inside the loop on either device."""
