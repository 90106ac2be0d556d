"""How jobs end, and what follows from that: results, later steps, batches and cancellations."""
