"""What runs inside a guest, on the system's Python with nothing but its own library."""
