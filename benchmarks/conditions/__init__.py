"""queuekit alone, under conditions other than a backlog of empty jobs."""
