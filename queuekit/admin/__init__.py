"""What an operator can see and do, apart from any way of showing it."""
